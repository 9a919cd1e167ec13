"""Charts and graphs, as geometry."""

from kuntur.protocol.dags import Box, Picture
from kuntur.protocol.views import Counts
from kuntur.web import charts, graph


def test_one_failure_in_a_million_can_be_seen():
    done, failed = charts.progress(Counts(done=999_999, failed=1))
    assert failed.width > 1 and round(done.width + failed.width) == 100


def test_a_graphs_arrows_do_not_cross_where_they_need_not():
    boxes = [Box(name, layer, {"done": 1}) for layer, names in enumerate(("ab", "yx")) for name in names]
    placed = {each.label: each for each in graph.lay_out(Picture(0, boxes, [(0, 3), (1, 2)])).boxes}
    assert placed["a"].y == placed["x"].y != placed["b"].y == placed["y"].y


def test_an_arrow_that_skips_a_layer_passes_beside_its_boxes():
    boxes = [Box(name, layer, {"done": 1}) for layer, name in enumerate("abc")]
    drawn = graph.lay_out(Picture(0, boxes, [(0, 1), (1, 2), (0, 2)]))
    (passing,) = (leg.path for leg in drawn.legs if not leg.has_tip)
    level = float(passing.partition("H")[0].split()[-1])
    assert not drawn.boxes[1].y <= level <= drawn.boxes[1].y + graph.HEIGHT


def test_a_box_of_like_nodes_shows_the_most_pressing():
    (box,) = graph.lay_out(
        Picture(0, [Box("align_*", 0, {"done": 1200, "failed": 2, "running": 9})], [])
    ).boxes
    assert (box.standing, box.caption) == ("failed", "2 of 1,211 failed")
