from tests.support.soak import Soak


def test_over_a_month_nothing_grows_beyond_its_retention(tmp_path, monkeypatch):
    monkeypatch.setattr("autoscaler.control.ledger.EVENTS_KEPT", 500)
    monkeypatch.setattr("autoscaler.control.loop.COST_CHANGES_KEPT", 50)
    soak = Soak(tmp_path / "ledger.db", interval=600)
    soak.run_days(10)
    objects, size, launched = soak.objects(), soak.ledger_bytes(), soak.launched
    soak.run_days(20)
    assert soak.launched > launched + 1000
    assert soak.objects() < objects * 1.1
    assert soak.ledger_bytes() < size * 1.2
    assert len(soak.world.ledger.events(10_000)) == 500
