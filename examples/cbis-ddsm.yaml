# Whole mammograms with masses in CBIS-DDSM (Lee et al., Scientific Data 2017), from The Cancer Imaging Archive.
# Put this file beside the two tables and the folder CBIS-DDSM.
#
# A model wrote these rules to show the keys. No clinician has checked them.
table:
  train: mass_case_description_train_set.csv
  test: mass_case_description_test_set.csv
split_fractions: {train: 0.8, val: 0.2, test: 0}
merge_rows: any                             # a row for each mass; an image takes the class that is listed last
image: image file path
image_pattern: '^[^/]+'                     # the rest of the path differs in the download,
image_suffix: /*/*/*.dcm                    # which has one file two folders down
image_folder: CBIS-DDSM
group: patient_id
label: pathology
unknown: [N/A]
augmentation: {horizontal_flip: true}
findings:
  irregular: {column: mass shape, contains: [IRREGULAR]}
  distortion: {column: mass shape, contains: [ARCHITECTURAL_DISTORTION]}
  spiculated: {column: mass margins, contains: [SPICULATED]}
  ill_defined: {column: mass margins, contains: [ILL_DEFINED]}
  microlobulated: {column: mass margins, contains: [MICROLOBULATED]}
  obscured: {column: mass margins, contains: [OBSCURED]}
classes:
  benign:
    values: [BENIGN, BENIGN_WITHOUT_CALLBACK]
    incompatible_with: [spiculated]
  malignant:
    supported_by: [irregular, distortion, spiculated, ill_defined, microlobulated, obscured]
