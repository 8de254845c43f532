output: shown # a folder, a .png for one flow, or an .mp4
style: colour # or arrows
wheel: middlebury # or even, whose hues are evenly spaced
max_flow: null # the length in pixels that gets full colour, or an arrow as long as the spacing; null follows the flow
overwrite: false
