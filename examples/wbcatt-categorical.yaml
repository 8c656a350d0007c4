# White blood cells with WBCAtt's 11 attributes as they are published, and rules as formulas.
# wbcatt.yaml says where to download the tables (Tsutsui, Pang and Wen, 2023) and the images (Acevedo et al., 2020).
#
# A model wrote these rules after a look at the training table. No clinician has checked them.
table:
  train: ../../shared/data/wbcatt/published/pbc_attr_v1_train.csv
  val: ../../shared/data/wbcatt/published/pbc_attr_v1_val.csv
  test: ../../shared/data/wbcatt/published/pbc_attr_v1_test.csv
image_folder: ../../shared/data/wbcatt
image: path
label: label

# The data set has 14 pairs of identical images, some of them across splits. This sets all 28 aside.
duplicate_images: leave_out
augmentation: {horizontal_flip: true, vertical_flip: true, rotation: 180}

findings:
  cell_size: {categories: [small, big]}
  cell_shape: {categories: [round, irregular]}
  nucleus_shape:
    categories: [unsegmented-round, unsegmented-indented, unsegmented-band, segmented-bilobed, segmented-multilobed, irregular]
  nuclear_cytoplasmic_ratio: {categories: [low, high]}
  chromatin_density: {categories: [densely, loosely]}
  cytoplasm_vacuole: {categories: [no, yes]}
  cytoplasm_texture: {categories: [clear, frosted]}
  cytoplasm_colour: {categories: [light blue, blue, purple blue]}
  granule_type: {categories: [nil, small, round, coarse]}
  granule_colour: {categories: [nil, pink, red, purple]}
  granularity: {categories: [no, yes]}

classes: {basophil: , eosinophil: , neutrophil: , lymphocyte: , monocyte: }

rules:
  basophil_granules:
    if: label == 'basophil'
    then: granule_type == 'coarse' and granule_colour == 'purple'
  eosinophil_granules:
    if: label == 'eosinophil'
    then: granule_type == 'round' and granule_colour == 'red'
  neutrophil_granules:
    if: label == 'neutrophil'
    then: granule_type == 'small' and granule_colour in ['pink', 'purple']
  mononuclear_cells:
    if: label in ['lymphocyte', 'monocyte']
    then: granularity == 'no' and nucleus_shape in ['unsegmented-round', 'unsegmented-indented', 'irregular']
  granules_agree: >-
    (granularity == 'no' and granule_type == 'nil' and granule_colour == 'nil')
    or (granularity == 'yes' and granule_type != 'nil' and granule_colour != 'nil')
  granulocyte_cytoplasm:
    if: label in ['basophil', 'eosinophil', 'neutrophil']
    then: cytoplasm_texture == 'clear' and cytoplasm_colour == 'light blue' and nuclear_cytoplasmic_ratio == 'low'
  lymphocyte_signs:
    if: label == 'lymphocyte'
    then: >-
      (cell_size == 'small') + (nuclear_cytoplasmic_ratio == 'high') + (chromatin_density == 'densely')
      + (cytoplasm_vacuole == 'no') >= 3
  monocyte_signs:
    if: label == 'monocyte'
    then: >-
      (cell_size == 'big') + (nuclear_cytoplasmic_ratio == 'low') + (chromatin_density == 'loosely')
      + (cytoplasm_vacuole == 'yes') + (cell_shape == 'irregular') + (nucleus_shape != 'unsegmented-round') >= 2
