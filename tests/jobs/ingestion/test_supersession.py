"""Which earlier lines a new file corrects. These tests run the rules on DuckDB."""

import pytest

from basketry.errors import BasketryError
from tests.support.project import CSV_HEADER


def build_day(day, receipts, store="north", has_times=True):
    """Returns two lines for each receipt number, which is also the minute of its sale."""
    return [
        f"{store}{day}-{number},{product},1,2024-03-{day:02}"
        f"{f' 10:{number:02}' if has_times else ''},c{number},{store}\n"
        for number in receipts
        for product in ("tea", "jam")
    ]


def deliver_lines(project, name, lines):
    project.write_export(name, CSV_HEADER + "".join(lines))
    project.ingest_exports()


def list_expected_purchases(lines):
    return sorted(" ".join(line.split(",")[:2]) for line in lines)


def list_superseded_baskets(project):
    rows = project.read_rows("rejected", "basket_id", "reason")
    return sorted({basket_id for basket_id, reason in rows if reason == "superseded"})


@pytest.mark.parametrize("name", ["a.csv", "fixed.csv"])
@pytest.mark.parametrize("has_times", [True, False])
@pytest.mark.parametrize("dropped_number", [0, 20, 39])
def test_reexport_drops_a_sale_wherever_it_is_in_the_day(
    memory_project, name, has_times, dropped_number
):
    other_days = build_day(1, range(40), has_times=has_times)
    deliver_lines(
        memory_project, "a.csv", other_days + build_day(2, range(40), has_times=has_times)
    )
    corrected = build_day(2, sorted(set(range(40)) - {dropped_number}), has_times=has_times)
    deliver_lines(memory_project, name, corrected)
    assert memory_project.list_purchases() == list_expected_purchases(other_days + corrected)
    assert list_superseded_baskets(memory_project) == [f"north2-{dropped_number}"]


@pytest.mark.parametrize("name", ["a.csv", "b.csv"])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        pytest.param(slice(0, 50), slice(3, 80), id="window that starts within a receipt"),
        pytest.param(slice(0, 41), slice(41, 80), id="split within a receipt"),
        pytest.param(slice(0, 80), slice(0, 41), id="truncated after a line"),
        pytest.param(slice(0, 80), slice(20, 60), id="part of the day"),
        pytest.param(slice(31, 80), slice(0, 41), id="earlier part arrives later"),
    ],
)
def test_file_with_another_range_supersedes_nothing(memory_project, name, first, second):
    lines = build_day(1, range(40))
    deliver_lines(memory_project, "a.csv", lines[first])
    deliver_lines(memory_project, name, lines[second])
    assert memory_project.list_purchases() == list_expected_purchases(lines)
    assert list_superseded_baskets(memory_project) == []


def test_reexport_of_one_store_leaves_the_others(memory_project):
    south = build_day(1, range(5), "south")
    deliver_lines(memory_project, "a.csv", build_day(1, range(5)) + south)
    deliver_lines(memory_project, "a.csv", north := build_day(1, [0, 1, 3, 4]))
    assert memory_project.list_purchases() == list_expected_purchases(north + south)


def test_export_of_updated_orders_corrects_only_those(memory_project):
    first_day, second_day = build_day(1, range(40)), build_day(2, range(40))
    deliver_lines(memory_project, "a.csv", first_day)
    updated = [first_day[10], first_day[11].replace("jam", "ham")]
    deliver_lines(memory_project, "a.csv", updated + second_day)
    first_day[10:12] = updated
    assert memory_project.list_purchases() == list_expected_purchases(first_day + second_day)


@pytest.mark.parametrize(
    ("name", "numbers", "cause"),
    [
        ("a.csv", range(1, 40, 2), "has none of the sales that it had before"),
        ("b.csv", [*range(0, 10, 2), *range(22, 41, 2)], "repeats only part of exports/a.csv"),
    ],
)
@pytest.mark.parametrize("setting", ["adds", "replaces"])
def test_ambiguous_file_stops_ingestion_until_the_config_decides(
    memory_project, name, numbers, cause, setting
):
    stored_lines = build_day(1, range(0, 41, 2), has_times=False)
    new_lines = build_day(1, numbers, has_times=False)
    deliver_lines(memory_project, "a.csv", stored_lines)
    with pytest.raises(BasketryError, match=f'{name} {cause}.* 2024-03-01.*changed_file = "'):
        deliver_lines(memory_project, name, new_lines)
    assert memory_project.list_purchases() == list_expected_purchases(stored_lines)

    memory_project.update_config(transactions={"changed_file": setting}).ingest_exports()
    expected_lines = new_lines if setting == "replaces" else {*stored_lines, *new_lines}
    assert memory_project.list_purchases() == list_expected_purchases(expected_lines)


def test_nightly_cumulative_export_does_not_grow_the_rejected_lines(memory_project):
    lines = []
    for day in (1, 2, 3):
        lines = build_day(day, range(5)) + lines
        deliver_lines(memory_project, "a.csv", lines)
    assert memory_project.list_purchases() == list_expected_purchases(lines)
    assert memory_project.read_table("rejected") == []


def test_append_does_not_undo_a_correction_from_another_file(memory_project):
    lines, corrected = build_day(1, range(5)), build_day(1, [0, 1, 3, 4])
    deliver_lines(memory_project, "log.csv", lines)
    deliver_lines(memory_project, "fixed.csv", corrected)
    deliver_lines(memory_project, "log.csv", lines + build_day(2, [0]))
    assert memory_project.list_purchases() == list_expected_purchases(corrected + build_day(2, [0]))


def test_truncated_reexport_changes_no_stored_line(memory_project):
    lines = build_day(1, range(4))
    deliver_lines(memory_project, "a.csv", lines)
    expected_rows = memory_project.read_rows("transactions")
    deliver_lines(memory_project, "a.csv", [*lines[:4], lines[4].removesuffix("2,north\n")])
    assert memory_project.read_rows("transactions") == expected_rows
    assert memory_project.read_table("rejected") == []


def test_correction_in_the_same_batch_as_its_original_applies(memory_project):
    memory_project.write_export("a.csv", CSV_HEADER + "".join(build_day(1, range(5))))
    deliver_lines(memory_project, "b.csv", corrected := build_day(1, [0, 1, 3, 4]))
    assert memory_project.list_purchases() == list_expected_purchases(corrected)


def test_rolling_window_with_daily_receipt_numbers_keeps_its_first_day(memory_project):
    memory_project.update_config(transactions={"basket_per_day": True})
    for first_day in (1, 2):
        memory_project.write_sales("a.csv", f"1 tea 1 {first_day}", f"1 tea 1 {first_day + 1}")
        memory_project.ingest_exports()
    assert memory_project.list_purchases() == [f"1|2024-03-0{day} tea" for day in (1, 2, 3)]


def test_sale_that_a_reexport_marks_void_is_no_purchase(memory_project):
    memory_project.update_config(transactions={"void_lines_if": {"store": ["void"]}, "store": None})
    lines = build_day(1, range(3))
    deliver_lines(memory_project, "a.csv", lines)
    deliver_lines(memory_project, "a.csv", [*lines[:5], lines[5].replace(",north", ",void")])
    assert memory_project.list_purchases() == list_expected_purchases(lines[:5])
