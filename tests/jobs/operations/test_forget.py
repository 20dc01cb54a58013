from basketry.jobs.curation.stage import curate_transactions
from basketry.jobs.inference.stage import score_predictions
from basketry.jobs.ingestion.stage import ingest_exports
from basketry.jobs.operations.forget import forget_customers
from basketry.jobs.operations.maintain import maintain_tables
from basketry.ml.registry.client import ModelRegistry
from tests.support.files import find_files_containing
from tests.support.project import CSV_HEADER


def test_forgotten_customer_is_erased_from_every_file_and_not_reingested(
    trained_project, tmp_path, capsys
):
    project = trained_project.copy_with_models(tmp_path / "Caf\xe9 [2024] (copy) 100% #1")
    # The ids sort last, so Delta's column statistics contain them. The return has no customer id.
    lines = (
        "zz1,010,1,2024-03-30 10:00,zoe,north\n"
        "zz1,011,-1,2024-03-30 10:00,,north\n"
        "x,010,1,2024-03-30 10:00,shopper1,north\n"
    )
    project.write_export("late.csv", CSV_HEADER.replace("store", "store,name") + lines)
    curate_transactions(project.config)
    score_predictions(project.config)
    table_names = {path.split("/")[1] for path in find_files_containing(project, "zoe")}
    assert table_names >= {"histories", "next_baskets"}
    other_purchases = [line for line in project.list_purchases() if not line.startswith("zz1")]

    project.run_cli("forget", "zoe", "nobody")
    output = capsys.readouterr().out
    for expected in ('customer "nobody"', "exports", "trained weights"):
        assert expected in output
    assert find_files_containing(project, "zoe") == find_files_containing(project, "zz1") == []
    assert project.list_purchases() == other_purchases
    assert "irreproducible" in ModelRegistry(project.config).require_champion().tags

    # A new column mapping makes ingestion read every export again.
    curate_transactions(project.update_config(transactions={"store": None}).config)
    score_predictions(project.config)
    maintain_tables(project.config)
    assert find_files_containing(project, "zoe") == find_files_containing(project, "zz1") == []
    assert project.list_purchases() == other_purchases


def test_lines_are_suppressed_when_the_customer_is_on_the_order_header(project):
    project.set_column_mapping(path="exports/lines.csv", basket="order", product="sku")
    project.update_config(
        orders={"path": "exports/orders.csv", "basket": "order", "customer": "customer"}
    )
    project.write_export("lines.csv", "order,sku\n1,tea\n2,jam\n")
    project.write_export("orders.csv", "order,customer\n1,zoe\n2,max\n")
    ingest_exports(project.config)
    forget_customers(project.config, ["zoe"])
    project.write_export("orders.csv", "order,customer\n1,zoe\n2,max\n3,zoe\n")
    ingest_exports(project.config)
    project.write_export("lines.csv", "order,sku\n1,tea\n2,jam\n3,ham\n")
    ingest_exports(project.config)
    assert (project.list_purchases(), find_files_containing(project, "zoe")) == (["2 jam"], [])

    # An order id that is reassigned to another customer is no longer suppressed.
    project.write_export("orders.csv", "order,customer\n1,max\n")
    project.write_export("lines.csv", "order,sku\n1,eggs\n")
    ingest_exports(project.config)
    assert project.list_purchases() == ["1 eggs", "2 jam"]
