"""How points depend on each other."""

from isotach.analysis.dependence import Reach, halos, hazards, margins, position
from tests.ir.shorthand import a, access, i, j, n, out, put, stage, t, table, u


def test_only_accesses_on_one_track_have_a_distance():
    here, there, odd = (position(access(a[index]), "%i", ()) for index in (i * 2, i * 2 + 4, i * 2 + 1))
    assert here.track == there.track != odd.track
    assert there.offset - here.offset == 2
    assert position(access(a[i + j]), "%i", {"%j"}) is None


def test_hazards_are_accesses_that_may_meet_the_store_of_another_point():
    assert hazards(stage(put(a[i], a[i] + a[i + n]))) == []
    assert hazards(stage(put(a[i], a[i] + a[i - 1]))) == [access(a[i - 1])]
    assert hazards(stage(put(a[table[i]], out[i]))) == [access(a[table[i]])]


def test_halos_add_up_along_a_chain_of_temporaries():
    chain = [stage(put(t[i], a[i])), stage(put(u[i], t[i - 1] + t[i])), stage(put(out[i], u[i] + u[i + 2]))]
    assert halos(chain, "%i", {"t", "u"}) == [Reach(-1, 2), Reach(0, 2), Reach(0, 0)]
    assert halos(chain, "%i", {"t"}) is None


def test_an_update_in_place_has_no_halos_but_has_margins():
    update = [stage(put(t[i], a[i - 1] + a[i + 1])), stage(put(a[i], t[i]))]
    assert halos(update, "%i", {"t"}) is None
    assert margins(update, "%i", {"t"})[1] == Reach(1, 1)
