# Malignant against benign skin lesions in HAM10000 (Tschandl, Rosendahl and Kittler, Scientific Data 2018).
# Put this file beside the metadata, which is HAM10000_metadata in some copies, and the two folders of images.
#
# The table has no findings, so the finer diagnosis stands in for one.
# A model wrote these rules to show the keys. No clinician has checked them.
table: HAM10000_metadata.csv
image: image_id
image_folder: [HAM10000_images_part_1, HAM10000_images_part_2]
image_suffix: .jpg
group: lesion_id
label: dx
augmentation: {horizontal_flip: true, vertical_flip: true, rotation: 180}
findings:
  diagnosis: {column: dx, categories: [akiec, bcc, bkl, df, mel, nv, vasc]}
classes:
  benign:
    values: [bkl, df, nv, vasc]
    incompatible_with: {diagnosis: [akiec, bcc, mel]}
  malignant:
    values: [akiec, bcc, mel]
    supported_by: {diagnosis: [akiec, bcc, mel]}
