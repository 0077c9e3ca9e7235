"""The report's "Colour by" menu, in a browser."""

from playwright.sync_api import expect

import mowork


def test_the_menu_recolours_the_whole_recipe(page, tmp_path):
    bench = mowork.Workbench("example:classifier").enable("fold-batchnorm")
    bench.colour_by = {"stem/conv": 7}
    page.goto(bench.report(tmp_path / "report.html").as_uri())
    menu, legend = page.get_by_role("combobox", name="Colour by"), page.locator(".mw-legend")
    expect(legend).to_contain_text("Own numbers")
    menu.select_option("flops")
    expect(legend).to_contain_text("FLOPs")
    page.get_by_label("fold-batchnorm").uncheck()
    expect(menu).to_be_hidden()
    expect(legend).not_to_contain_text("FLOPs")
    page.get_by_label("fold-batchnorm").check()
    expect(legend).to_contain_text("FLOPs")
