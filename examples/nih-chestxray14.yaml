# Normal against abnormal radiographs in NIH ChestX-ray14 (Wang et al., CVPR 2017), whose tags were mined from reports.
# Put this file beside Data_Entry_2017_v2020.csv, test_list.txt and the unpacked images.
#
# A model wrote these rules to show the keys. No clinician has checked them.
table: Data_Entry_2017_v2020.csv
image: Image Index
image_folder: .                             # searched, so images/ and images_001/images/ both work
group: Patient ID
split: {test: test_list.txt}
split_fractions: {train: 0.9, val: 0.1, test: 0}
label: Finding Labels
other_labels: abnormal
findings:
  atelectasis: {column: Finding Labels, separator: "|"}
  cardiomegaly: {column: Finding Labels, separator: "|"}
  consolidation: {column: Finding Labels, separator: "|"}
  edema: {column: Finding Labels, separator: "|"}
  effusion: {column: Finding Labels, separator: "|"}
  emphysema: {column: Finding Labels, separator: "|"}
  fibrosis: {column: Finding Labels, separator: "|"}
  hernia: {column: Finding Labels, separator: "|"}
  infiltration: {column: Finding Labels, separator: "|"}
  mass: {column: Finding Labels, separator: "|"}
  nodule: {column: Finding Labels, separator: "|"}
  pleural_thickening: {column: Finding Labels, separator: "|"}
  pneumonia: {column: Finding Labels, separator: "|"}
  pneumothorax: {column: Finding Labels, separator: "|"}
classes:
  normal:
    values: [No Finding]
    incompatible_with: &tags [atelectasis, cardiomegaly, consolidation, edema, effusion, emphysema, fibrosis, hernia,
      infiltration, mass, nodule, pleural_thickening, pneumonia, pneumothorax]
  abnormal:
    supported_by: *tags
