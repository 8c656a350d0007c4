# Four kinds of bird and their bills in CUB-200-2011 (Wah et al., 2011), whose attributes are crowdsourced.
# Put this file in the folder CUB_200_2011. None of its tables has a header.
#
# A model wrote these rules to show the keys. No ornithologist has checked them.
table: images.txt
columns: [id, path]
join:
  - {table: image_class_labels.txt, columns: [id, class_id], by: id}
  - {table: classes.txt, columns: [class_id, species], by: class_id}
  - {table: train_test_split.txt, columns: [id, is_training], by: id}
  - table: attributes/image_attribute_labels.txt   # a row for each image and attribute; a few have a sixth cell
    columns: [id, attribute, present, certainty, time, spare]
    by: id
    keep: {present: [1], attribute: [1, 2, 3, 4, 5, 6, 7, 8, 9]}
    unmatched: keep                                # the bill is not visible
merge_rows: majority
image: path
image_folder: images
group: none
split: {column: is_training, train: [1], test: [0]}
split_fractions: {train: 0.8, val: 0.2, test: 0}
label: species
other_labels: leave_out
augmentation: {horizontal_flip: true}
findings:
  bill:
    column: attribute
    categories: {pointed: [2, 4], hooked: [3, 5], all_purpose: 7, cone: 8, other: [1, 6, 9]}
classes:
  gull: {contains: [Gull], incompatible_with: [bill=cone]}
  hummingbird: {contains: [Hummingbird], supported_by: [bill=pointed]}
  sparrow: {contains: [Sparrow], supported_by: [bill=cone, bill=all_purpose]}
  warbler: {contains: [Warbler], incompatible_with: [bill=hooked]}
