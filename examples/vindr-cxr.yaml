# Normal against abnormal radiographs in VinDr-CXR (Nguyen et al., Scientific Data 2022), labelled by radiologists.
# Put this file beside the folders annotations and train of the PhysioNet release. For Kaggle's copy, the table is
# train.csv.
#
# A model wrote these rules to show the keys. No clinician has checked them.
table: annotations/annotations_train.csv
merge_rows: {by: majority, reader: rad_id}  # a row for each reader and box; a reader has one vote
image: image_id
image_folder: train
image_suffix: .dicom
group: none                                 # no patient ids are published
label: class_name
other_labels: abnormal
findings:
  aortic_enlargement: {column: class_name, values: [Aortic enlargement]}
  cardiomegaly: {column: class_name, values: [Cardiomegaly]}
  opacity: {column: class_name, values: [Lung Opacity, Consolidation, Infiltration]}
  nodule: {column: class_name, values: [Nodule/Mass]}
  effusion: {column: class_name, values: [Pleural effusion]}
  pleural_thickening: {column: class_name, values: [Pleural thickening]}
  fibrosis: {column: class_name, values: [Pulmonary fibrosis]}
classes:
  normal:
    values: [No finding]
    incompatible_with: &findings [aortic_enlargement, cardiomegaly, opacity, nodule, effusion, pleural_thickening, fibrosis]
  abnormal:
    supported_by: *findings
