# AutoFlow: root holds static_40k_png_1_of_4/ to static_40k_png_4_of_4/,
# with im0.png, im1.png and forward.flo in a folder for each pair.
name: autoflow
root: null
split: all # there is no official split
