# White blood cells, read from WBCAtt's published tables as they are.
#
# Download
# - the labels (MIT; Tsutsui, Pang and Wen, NeurIPS 2023): pbc_attr_v1_{train,val,test}.csv from
#   https://github.com/apple2373/wbcatt, and point `table` at them;
# - the images (CC BY 4.0; Acevedo et al., 2020): https://doi.org/10.17632/snkd93bnjr.1, and point
#   `image_folder` at the folder that holds PBC_dataset_normal_DIB.
# Our figures use the central 224 px of each image, scaled to 64 px.
#
# A model wrote these rules after a look at the label tables. No clinician has checked them.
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
  coarse_granules: {column: granule_type, values: [coarse]}
  red_granules: {column: granule_colour, values: [red]}
  pink_granules: {column: granule_colour, values: [pink]}
  band_nucleus: {column: nucleus_shape, values: [unsegmented-band]}
  segmented_nucleus: {column: nucleus_shape, values: [segmented-bilobed, segmented-multilobed]}
  round_nucleus: {column: nucleus_shape, values: [unsegmented-round]}
  indented_nucleus: {column: nucleus_shape, values: [unsegmented-indented]}
  high_nc_ratio: {column: nuclear_cytoplasmic_ratio, values: [high]}
  loose_chromatin: {column: chromatin_density, values: [loosely]}
  vacuoles: {column: cytoplasm_vacuole}
  frosted_cytoplasm: {column: cytoplasm_texture, values: [frosted]}

classes:
  basophil:
    supported_by: [coarse_granules]
    incompatible_with: [red_granules, pink_granules, high_nc_ratio, frosted_cytoplasm]
  eosinophil:
    supported_by: [red_granules]
    incompatible_with: [coarse_granules, pink_granules, high_nc_ratio, frosted_cytoplasm]
  neutrophil:
    supported_by: [pink_granules, band_nucleus, segmented_nucleus]
    incompatible_with: [coarse_granules, red_granules, high_nc_ratio, frosted_cytoplasm]
  lymphocyte:
    supported_by: [high_nc_ratio, round_nucleus]
    incompatible_with: [coarse_granules, red_granules, pink_granules, band_nucleus, segmented_nucleus, vacuoles]
  monocyte:
    supported_by: [indented_nucleus, loose_chromatin, vacuoles]
    incompatible_with: [coarse_granules, red_granules, pink_granules, band_nucleus, segmented_nucleus]
