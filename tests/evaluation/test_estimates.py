import numpy as np

from flowtrain.evaluation.estimates import fill_like_kitti


def test_gaps_take_the_smaller_end_and_borders_the_nearest():
    flow, known = np.zeros((5, 5, 2), np.float32), np.zeros((5, 5), bool)
    for place, vector in {(1, 1): (5, -1), (1, 3): (2, 7), (3, 0): (9, 9)}.items():
        flow[place], known[place] = vector, True
    row = [[5, -1], [5, -1], [2, -1], [2, 7], [2, 7]]
    assert fill_like_kitti(flow, known).tolist() == [row, row, [[0, 0]] * 5, [[9, 9]] * 5, [[9, 9]] * 5]
