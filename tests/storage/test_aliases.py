"""Aliases, against a plain model of who is who."""

import random
from contextlib import closing

from spanreel.storage.aliases import Aliases
from spanreel.storage.control import ControlStore


def test_ids_that_were_joined_stay_one_person_until_they_are_removed(tmp_path):
    pick, ids = random.Random(1), "abcdefgh"
    same = {id: {id} for id in ids}
    with closing(ControlStore(tmp_path)) as control:
        aliases = Aliases(control)
        aliases.add("other", "a", "z")
        for _ in range(30):
            one, another = pick.choices(ids, k=2)
            if pick.random() < 0.8:
                aliases.add("p", one, another)
                same |= dict.fromkeys(same[one] | same[another], same[one] | same[another])
            else:
                assert aliases.remove("p", one) == len(same[one]) - 1
                same |= {id: {id} for id in same[one]}
            for reader in (aliases, Aliases(control)):
                for id in ids:
                    listed = reader.ids_by_project(id).get("p", [id])
                    assert (set(listed), listed[0]) == (same[id], reader.main_id("p", id))
        assert aliases.ids_by_project("z") == {"other": ["a", "z"]}
