# Dermoscopy of nevi and melanomas in PH2 (Mendonça et al., EMBC 2013). With 200 images, use --folds.
# Put this file in the folder PH2Dataset.
#
# A model wrote these rules to show the keys. No clinician has checked them.
table: PH2_dataset.xlsx
image: Image Name
image_folder: PH2 Dataset images            # each image is two folders down
image_suffix: .bmp
label: [Common Nevus, Atypical Nevus, Melanoma]
augmentation: {horizontal_flip: true, vertical_flip: true, rotation: 180}
findings:
  asymmetric: {column: Asymmetry (0/1/2), values: [2]}
  atypical_network: {column: Pigment Network (AT/T), values: [AT]}
  atypical_dots: {column: Dots/Globules (A/AT/T), values: [AT]}
  streaks: {column: Streaks (A/P), values: [P]}
  regression: {column: Regression Areas (A/P), values: [P]}
  veil: {column: Blue-Whitish Veil (A/P), values: [P]}
classes:
  Common Nevus:
    incompatible_with: [atypical_network, regression, veil]
  Atypical Nevus:
    supported_by: [atypical_network, atypical_dots, streaks]
  Melanoma:
    supported_by: [asymmetric, atypical_dots, regression, veil]
