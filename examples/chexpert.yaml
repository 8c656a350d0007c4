# Pulmonary edema in CheXpert (Irvin et al., AAAI 2019), whose labels were mined from reports.
# Put this file beside the folder CheXpert-v1.0-small.
#
# A model wrote these rules to show the keys. No clinician has checked them.
table:
  train: CheXpert-v1.0-small/train.csv
  test: CheXpert-v1.0-small/valid.csv       # labelled by radiologists
split_fractions: {train: 0.9, val: 0.1, test: 0}
drop: {Frontal/Lateral: [Lateral]}
image: Path
image_folder: .
group: {column: Path, pattern: 'patient\d+'}
label: Edema
unknown: [-1]                               # the report was uncertain
empty_findings: absent                      # the report does not mention it
findings:
  opacity: {column: Lung Opacity}
  cardiomegaly: {column: Cardiomegaly}
  effusion: {column: Pleural Effusion}
  no_finding: {column: No Finding}
classes:
  no_edema:
    values: [0, ""]
  edema:
    values: [1]
    supported_by: [opacity, cardiomegaly, effusion]
    incompatible_with: [no_finding]
