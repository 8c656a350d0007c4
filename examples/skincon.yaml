# SkinCon's concepts (Daneshjou et al., NeurIPS 2022) with the diagnoses of Fitzpatrick17k (Groh et al., 2021).
# Put this file beside the two tables, and the images, named by their hashes, in the folder images.
#
# A model wrote these rules to show the keys. No clinician has checked them.
table: annotations_fitzpatrick17k.csv
join: {table: fitzpatrick17k.csv, by: {ImageID: md5hash}}
drop: {Do not consider this image: [1]}
image: ImageID
image_folder: images
missing_images: leave_out                   # the images are fetched one by one, and some are gone
group: none                                 # no patient ids are published
label: three_partition_label
augmentation: {horizontal_flip: true, vertical_flip: true, rotation: 180}
findings: [Papule, Plaque, Nodule, Ulcer, Crust, Erythema, Scale, Pustule, Vesicle, Wheal, Comedo]
classes:
  non-neoplastic:
  benign:
    incompatible_with: [Wheal]
  malignant:
    supported_by: [Papule, Plaque, Nodule, Ulcer, Crust]
    incompatible_with: [Pustule, Vesicle, Wheal, Comedo]
