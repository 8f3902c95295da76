"""MLflow's own pages, in a browser."""

import pytest

from tests.tracking.made_up import experiment, finish, log_all, point
from tests.tracking.processes import free_port, tracking_server


@pytest.mark.slow
def test_runs_sort_by_size_and_the_champion_says_how_to_load_it(project, page):
    for percent, validation in (("9", 0.5), ("100", 0.25), ("12.5", 0.4)):
        finish(experiment(), point(percent), validation=validation)
    log_all(experiment())
    address = f"http://127.0.0.1:{(port := free_port())}"
    page.route(lambda url: not url.startswith(address) or "/assistant/" in url, lambda route: route.abort())
    page.set_default_timeout(120_000)

    with tracking_server(project, port):
        page.goto(f"{address}/#/experiments/1/runs?workflowType=machine_learning")
        page.get_by_test_id("sort-select-dropdown").click()
        page.get_by_test_id("sort-select-train_examples").first.click()  # The metric comes before the param.
        page.wait_for_url("**orderByKey=metrics*train_examples**")
        links = page.get_by_role("link", name="of 1000, seed 0")
        links.nth(2).wait_for()
        from_the_top = sorted(links.all(), key=lambda link: link.bounding_box()["y"])
        assert [link.inner_text().split("%")[0] for link in from_the_top] == ["100", "12.5", "9"]

        from_the_top[0].click()
        page.get_by_text("This is the champion").wait_for()
        assert "models:/calls@champion" in page.locator("body").inner_text()
