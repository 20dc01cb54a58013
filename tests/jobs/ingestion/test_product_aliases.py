from basketry.jobs.ingestion.stage import ingest_exports
from basketry.workspace.metadata import IngestMetadata


def test_ids_that_differ_in_case_are_merged_only_if_they_share_a_name(project):
    project.set_column_mapping(
        basket="order", product="sku", name="name", exclude_products=["post"]
    )
    nights = [
        "1,85a,Red Mug\n1,xY,Tea\n1,post,Postage\n",
        "2,85A,RED MUG\n2,Xy,Jam\n2,POST,Postage\n",
        "3,85a,\n",
    ]
    for index, lines in enumerate(nights):
        project.write_export(f"{index}.csv", f"order,sku,name\n{lines}")
        ingest_exports(project.config)
    assert project.list_purchases() == ["1 85A", "1 xY", "2 85A", "2 Xy", "3 85A"]
    aliases = project.workspace.require_record(IngestMetadata).metadata.product_aliases
    assert aliases == {"85a": "85A", "post": "POST"}
