# Your own: root holds frames/0001.png, frames/0002.png and flow/0001.flo,
# or NAME_img1.png, NAME_img2.png and NAME_flow.flo.
name: folder
root: null
split: auto # train/ and val/, if root holds both; otherwise all
