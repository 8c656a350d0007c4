# Breast lesions on ultrasound, from BrEaST (CC BY 4.0; Pawłowska et al., Scientific Data 11:148, 2024).
# Put this file beside the workbook and the folder of images.
# A model wrote these rules after a look at the table. No clinician has checked them.
name: BrEaST
table: BrEaST-Lesions-USG-clinical-data-Dec-15-2023.xlsx
image: Image_filename
image_folder: BrEaST-Lesions_USG-images_and_masks
crop: {mask: Mask_tumor_filename}
grey: true
group: CaseID
label: Classification
leave_out: [normal]
augmentation: {horizontal_flip: true}

findings:
  shape: {column: Shape, categories: [oval, round, irregular]}
  posterior:
    column: Posterior_features
    categories: {plain: [no], enhanced: [enhancement], shadowed: [shadowing, combined]}
  anechoic: {column: Echogenicity, values: [anechoic], others: absent}
  circumscribed: {column: Margin, values: [circumscribed], others: absent}
  spiculated: {column: Margin, contains: [spiculated]}
  indistinct: {column: Margin, contains: [indistinct]}
  halo: {column: Halo}

classes:
  benign:
    incompatible_with: [spiculated]
  malignant:
    incompatible_with: [anechoic]
    supported_by: [shape=irregular, posterior=shadowed, spiculated, indistinct, halo]

rules:
  one_margin: not (circumscribed and (spiculated or indistinct))
  many_signs:
    if: 2*halo + (shape == 'irregular') + (posterior == 'shadowed') + (not circumscribed) >= 4
    then: label == 'malignant'
