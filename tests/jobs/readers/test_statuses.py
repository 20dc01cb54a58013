import pytest

from basketry.jobs.readers.statuses import StatusColumn, classify_status_column, is_status_name


@pytest.mark.parametrize(
    ("name", "kept", "dropped"),
    [
        ("Order Status", ["Completed", "On hold", "wc-processing"], ["Failed", "Pending payment"]),
        ("Financial Status", ["", "paid", "partially_refunded"], ["refunded", "voided"]),
        ("Status", ["Shipped", "Shipping"], ["Shipped - Returned to Seller"]),
        ("order_status", ["delivered"], []),
        ("state", ["done", "sale"], ["cancel", "draft"]),
        ("event_type", ["purchase"], ["cart", "remove_from_cart", "view"]),
        ("event", ["transaction"], ["addtocart", "view"]),
        ("Event Type", ["Payment"], ["Refund"]),
        ("Line Type", ["Sale Line"], ["Payment", "Sale", "Tax"]),
        ("Bestellstatus", ["Bezahlt", "Teilweise erstattet"], ["Rückerstattet", "Storniert"]),
        ("État", ["Livré"], ["Annulée", "Erreur de paiement"]),
        ("Статус заказа", ["Выполнен"], ["Отменён"]),
        ("订单状态", ["交易成功", "部分退款"], ["交易关闭", "退款成功"]),
        ("注文ステータス", ["発送済み"], ["キャンセル"]),
        ("IsVoided", ["", "False"], ["True"]),
        ("Void?", ["0"], ["1"]),
        ("Return Status", ["Not Returned"], ["Returned"]),
        ("purchased", ["yes"], ["no"]),
    ],
)
def test_status_values_are_sorted_into_purchases_and_others(name, kept, dropped):
    assert is_status_name(name)
    column = classify_status_column(name, dict.fromkeys(kept + dropped, 5))
    assert column == StatusColumn(kept, dropped, [])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("State", ["OK", "OR", "NY", "New York"]),
        ("Product Status", ["open", "draft"]),
        ("Status", ["active", "draft", "archived"]),
        ("Customer Status", ["new", "cancelled"]),
        ("Payment Type", ["invoice", "refund"]),
        ("Type", ["PAYMENT", "TRANSFER", "CASH", "DEBIT"]),
        ("Type", ["Draft Beer", "Bottle", "New World Wine"]),
        ("Order Type", ["Delivery", "Dine in"]),
        ("Refunded", ["0", "12.50"]),
        ("Returnable", ["yes", "no"]),
        ("Cancelled at", ["", "2026-03-15"]),
    ],
)
def test_other_columns_are_not_statuses(name, values):
    assert classify_status_column(name, dict.fromkeys(values, 5)) is None


def test_unrecognized_value_is_reported_as_unknown():
    column = classify_status_column("Status", {"Paid": 9, "Layby": 2, "Void": 1})
    assert column == StatusColumn(["Paid"], ["Void"], ["Layby"])
