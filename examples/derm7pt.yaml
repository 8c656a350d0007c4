# Melanoma by the seven-point checklist (Argenziano et al., 1998) in derm7pt (Kawahara et al., IEEE JBHI 2019).
# Put this file in the folder release_v0.
#
# A model wrote these rules from the checklist's weights. No clinician has checked them, and the checklist itself
# misjudges some lesions: `check` shows how often the labels break each rule.
table: meta/meta.csv
image: derm
image_folder: images
split: {val: meta/valid_indexes.csv, test: meta/test_indexes.csv}   # row numbers; the rest is train
label: diagnosis
other_labels: other
augmentation: {horizontal_flip: true, vertical_flip: true, rotation: 180}
findings:
  network: {column: pigment_network, categories: [absent, typical, atypical]}
  veil: {column: blue_whitish_veil}
  vessels:
    column: vascular_structures
    categories:
      absent:
      regular: [arborizing, comma, hairpin, within regression, wreath]
      irregular: [dotted, linear irregular]
  streaks: {categories: [absent, regular, irregular]}
  pigmentation:
    categories:
      absent:
      regular: [diffuse regular, localized regular]
      irregular: [diffuse irregular, localized irregular]
  dots: {column: dots_and_globules, categories: [absent, regular, irregular]}
  regression: {column: regression_structures, values: [blue areas, white areas, combinations]}
classes:
  other:
  melanoma: {contains: [melanoma]}
rules:
  melanoma_scores_three:
    if: label == 'melanoma'
    then: >-
      2*(network == 'atypical') + 2*veil + 2*(vessels == 'irregular')
      + (streaks == 'irregular') + (pigmentation == 'irregular') + (dots == 'irregular') + regression >= 3
  high_score_is_melanoma:
    if: >-
      2*(network == 'atypical') + 2*veil + 2*(vessels == 'irregular')
      + (streaks == 'irregular') + (pigmentation == 'irregular') + (dots == 'irregular') + regression >= 6
    then: label == 'melanoma'
