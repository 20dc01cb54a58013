"""One set of invented sales, exported in many layouts. `init` must recover it from each."""

import csv
import io
import random
from collections import Counter
from datetime import datetime, timedelta

import pytest

from tests.support.initialized_project import initialize_project

PRODUCT_NAMES = "Oat Milk,Fig Jam,Rye Bread,Green Tea,Desk Lamp,Wool Socks,Tote Bag,Olive Oil"
PRODUCT_NAMES += ",Sea Salt,Dark Roast,Soap Bar,Note Pad"


def generate_lines():
    """Returns the fields of each line of 36 orders, of which every ninth has failed."""
    rng, lines, receipt_counts = random.Random(7), [], Counter()
    for order in range(36):
        time = datetime(2026, 3, 10 + order // 6, 9) + timedelta(minutes=order % 6 * 71)
        customer, store = rng.randrange(14), rng.randrange(2)
        receipt_counts[store, time.date()] += 1
        for position, product in enumerate(rng.sample(range(12), rng.randint(1, 4)), 1):
            quantity, price = rng.choice([1, 1, 1, 2, 3]), 2.35 + 1.1 * product
            lines.append(
                {
                    "order": 5001 + order,
                    "receipt": receipt_counts[store, time.date()],
                    "line": 90_001 + len(lines),
                    "position": position,
                    "time": time,
                    "later": time + timedelta(days=2),
                    "epoch": int((time - datetime(1970, 1, 1)).total_seconds()),
                    "birth": datetime(1970 + customer, 5, 17),
                    "customer": 301 + customer,
                    "person": f"Alex {chr(65 + customer)}ton",
                    "email": f"u{customer}@example.invalid",
                    "store": 11 + store,
                    "staff": 1 + order % 3,
                    "product": 701 + product,
                    "name": PRODUCT_NAMES.split(",")[product],
                    "group": 1 + product % 3,
                    "category": ["Pantry", "Home", "Fresh"][product % 3],
                    "quantity": quantity,
                    "price": f"{price:.2f}",
                    "comma_price": f"{price:.2f}".replace(".", ","),
                    "amount": f"{price * quantity:.2f}",
                    "total": f"{20 + order * 1.7:.2f}",
                    "is_failed": order % 9 == 4,
                }
            )
    return lines


LINES = generate_lines()
# A column is `header=template`. `a?b` is b in a failed order. `^` is on an order's first line.
LAYOUTS = {
    "shop with first-line fields": "Name=#{order}|Email={email}|Financial Status=^paid?^voided|"
    "Paid at=^{later}|Fulfillment Status=^fulfilled|Subtotal=^{total}|Total=^{total}|"
    "Created at={time} +0100|Lineitem quantity={quantity}|Lineitem name={name}|"
    "Lineitem price={price}|Lineitem compare at price=|Lineitem sku=|Billing Name=^{person}|"
    "Cancelled at=|Refunded Amount=^0.00|Vendor=Acme|Id=^77{order}|Employee=^{staff}|Location=",
    "marketplace report": "amazon-order-id=111-{order}|merchant-order-id=|purchase-date={time}|"
    "last-updated-date={later}|order-status=Shipped?Cancelled|order-item-id=4{line}|"
    "buyer-email={email}|product-name={name}|sku=S-{product}|asin=B0{product}|"
    "quantity-shipped=0|quantity-purchased={quantity}|item-price={amount}|ship-city=Leeds",
    "marketplace with line ids": "Sale Date={time:%m/%d/%y}|Item Name={name}|Buyer={person}|"
    "Quantity={quantity}|Price={price}|Item Total={amount}|Transaction ID=3{line}|"
    "Listing ID=88{product}|Date Paid={later:%m/%d/%Y}|Ship Name={person}|Order ID=2{order}|SKU=",
    "restaurant": "Location=Bistro {store}|Order Id=9000{order}|Order #={receipt}|"
    "Sent Date={later}|Order Date={time:%m/%d/%y %I:%M %p}|Check Id=8000{order}|Server=Sam {staff}|"
    "Table={staff}|Item Selection Id=7{line}|Item Id=6{product}|Master Id=5{product}|SKU=|"
    "Menu Item={name}|Menu Group={category}|Menu=Dinner|Net Price={amount}|Qty={quantity}|"
    "Void?=false?true|Tab Name=",
    "accounting": "*ContactName={person}|EmailAddress=|"
    "*InvoiceNumber=INV-{order}|Reference=PO{staff}|"
    "*InvoiceDate={time:%d/%m/%Y}|*DueDate={later:%d/%m/%Y}|Total={total}|"
    "InventoryItemCode=I{product}|*Description={name}|*Quantity={quantity}|*UnitAmount={price}|"
    "LineAmount={amount}|*AccountCode=200|TaxType=20%|Type=Sales invoice|Status=Paid?Voided",
    "accounting with bare names": "Date={time:%m/%d/%Y}|Transaction Type=Invoice?Credit Memo|"
    "Num={order}|Name={person}|Product/Service={name}|Qty={quantity}|Sold For={price}",
    "erp abbreviations": "MANDT=100|VBELN=00{order}|POSNR=0000{position}0|FKDAT={time:%Y%m%d}|"
    "KUNAG=000{customer}|MATNR=000{product}|ARKTX={name}|FKIMG={quantity}|NETWR={amount}",
    "erp ledger": "Entry No.={line}|Posting Date={time:%d.%m.%Y}|Document No.=SI{order}|"
    "Line No.={position}0000|Sell-to Customer No.=C{customer}|Type=Item|No.={product}|"
    "Description={name}|Shipment Date={later:%d.%m.%Y}|Quantity={quantity}|Unit Price={price}",
    "continuation rows": "Order Reference=^S{order}|Order Date=^{time}|Customer=^{person}|"
    "Salesperson=^Sam {staff}|Status=^Sales Order?^Cancelled|Order Lines/Product={name}|"
    "Order Lines/Delivered Quantity=0|Order Lines/Quantity={quantity}",
    "german till": "Filiale={store}|Kassen-Nr=1|Bonnummer={receipt}|Datum={time:%d.%m.%Y}|"
    "Uhrzeit={time:%H:%M}|Bediener={staff}|Kundennummer={customer}|Pos={position}|"
    "Artikelnummer={product}|Artikelbezeichnung={name}|Warengruppe={category}|Menge={quantity}|"
    "Einzelpreis={comma_price}|Storno=Nein?Ja",
    "french shop": "N° commande=C{order}|Date de livraison={later:%d/%m/%Y}|"
    "Date de commande={time:%d/%m/%Y}|Code client={customer}|Réf. article=R{product}|"
    "Désignation={name}|Qté={quantity}|PU HT={comma_price}|Statut=Livrée?Annulée",
    "portuguese till": "COD_LOJA={store}|NUM_CUPOM={receipt}|DT_VENDA={time:%d/%m/%Y}|"
    "COD_VENDEDOR={staff}|CPF_CLIENTE=99{customer}|COD_PRODUTO={product}|DESC_PRODUTO={name}|"
    "QTDE={quantity}|VL_UNIT={comma_price}",
    "russian": "Номер чека={order}|Дата продажи={time:%d.%m.%Y %H:%M}|Кассир={staff}|"
    "Карта клиента=55{customer}|Артикул={product}|Наименование={name}|"
    "Кол-во={quantity}|Цена={price}",
    "turkish": "FİŞ NO={order}|TARİH={time:%d.%m.%Y}|MÜŞTERİ KODU={customer}|STOK KODU={product}|"
    "ÜRÜN ADI={name}|MİKTAR={quantity}|BİRİM FİYAT={comma_price}",
    "chinese": "订单编号=T{order}|买家会员名=u{customer}|发货时间={later}|订单创建时间={time}|"
    "商品编码={product}|商品名称={name}|购买数量={quantity}|单价={price}|订单状态=交易成功?交易关闭",
    "japanese": "店舗コード={store}|レシート番号={receipt}|取引日時={time:%Y/%m/%d %H:%M}|"
    "会員番号={customer}|JANコード=49000{product}|商品名={name}|数量={quantity}|金額={amount}",
    "no meaningful names": "f1={later:%Y-%m-%d}|f2={order}|f3={position}|f4={time}|f5={staff}|"
    "f6=K{customer}|f7=P{product}|f8={name}|f9={price}|f10={quantity}|f11={amount}",
    "unknown language": "Bizonylat=B{order}|Kelt={time:%Y.%m.%d}|Vevő=V{customer}|Cikk=K{product}|"
    "Megnevezés={name}|Mennyiség={quantity}|Egységár={price}|Érték={amount}",
    "transaction id per line": "transaction_id={line}|transaction_date={time:%Y-%m-%d}|"
    "transaction_time={time:%H:%M:%S}|transaction_qty={quantity}|store_id={store}|"
    "product_id={product}|unit_price={price}|product_category={category}|product_detail={name}",
    "epoch without a basket id": "ts={epoch}|birth_date={birth}|member={customer}|item={name}",
    "several tables": {
        "order_details.csv": "id={line}|order_id={order}|product_id={product}|qty={quantity}",
        "orders.csv": "id={order}|customer_id={customer}|employee_id={staff}|required_date={later}|"
        "order_date={time}|status=complete?canceled",
        "products.csv": "id={product}|title={name}|category_id={group}",
        "categories.csv": "id={group}|name={category}",
        "customers.csv": "id={customer}|name={person}|created_at={birth}",
        "employees.csv": "id={staff}|name=Sam {staff}",
    },
    "headers keyed by date": {
        "positions.csv": "Date={time:%Y-%m-%d}|Shop={store}|Receipt={receipt}|PLU={product}",
        "heads.csv": "Date={time:%Y-%m-%d}|Shop={store}|Receipt={receipt}|Time={time:%H:%M}|"
        "Customer={customer}",
    },
    "location per line": "Document Number=SO{order}|Date={time:%Y-%m-%d}|Customer={person}|"
    "Location=Depot {group}|Item={name}|Name1={person}|Name2=",
    "date dimension": {
        "sales_fact.csv": "product_id={product}|time_id={time:%j}|customer_id={customer}|"
        "ticket={order}|store_sales={amount}|unit_sales={quantity}",
        "time_by_day.csv": "time_id={time:%j}|the_date={time:%Y-%m-%d}",
        "product.csv": "product_id={product}|brand_name=Acme|product_name={name}",
    },
    "headers with a composite key": {
        "lines.csv": "store_id={store}|receipt_no={time:%d}{receipt}|sku={product}|qty={quantity}",
        "receipts.csv": "store_id={store}|receipt_no={time:%d}{receipt}|sold_at={time}|"
        "loyalty_card={customer}",
    },
}
WITHOUT_CUSTOMERS = {"restaurant", "transaction id per line"}


def render_table(layout):
    """Returns CSV text with the distinct rows of `layout`."""
    header, templates = zip(*(column.split("=") for column in layout.split("|")), strict=True)

    def render_cell(template, line):
        template = template.split("?")[-line["is_failed"]]
        is_blank = template.startswith("^") and line["position"] > 1
        return "" if is_blank else template.removeprefix("^").format_map(line)

    rows = [tuple(render_cell(template, line) for template in templates) for line in LINES]
    text = io.StringIO()
    csv.writer(text).writerows([header, *(rows if "^" in layout else dict.fromkeys(rows))])
    return text.getvalue()


def list_group_sizes(values):
    return sorted(Counter(values).values())


@pytest.mark.parametrize("name", LAYOUTS)
def test_sales_are_recovered_from_the_layout(tmp_path, name):
    files = LAYOUTS[name] if isinstance(LAYOUTS[name], dict) else {"export.csv": LAYOUTS[name]}
    (tmp_path / "exports").mkdir()
    for file_name, layout in files.items():
        (tmp_path / "exports" / file_name).write_text(render_table(layout), encoding="utf-8")
    project = initialize_project(tmp_path)
    project.ingest_exports()
    rows = project.read_table("transactions")

    templates = "".join(files.values())
    expected = [line for line in LINES if not (line["is_failed"] and "?" in templates)]
    fields = {"basket_id": "order", "product_id": "product"}
    fields |= {} if name in WITHOUT_CUSTOMERS else {"customer_id": "customer"}
    for column, field in fields.items():
        expected_sizes = list_group_sizes(line[field] for line in expected)
        assert list_group_sizes(row[column] for row in rows) == expected_sizes, column
    expected_dates = Counter(line["time"].date() for line in expected)
    assert Counter(row["timestamp"].date() for row in rows) == expected_dates
    if "{quantity}" in templates:
        assert sum(row["quantity"] for row in rows) == sum(line["quantity"] for line in expected)
    if "price}" in templates or "{amount}" in templates:
        expected_total = sum(float(line["price"]) for line in expected)
        assert sum(row["price"] for row in rows) == pytest.approx(expected_total)
