"""Recognizes lines that are postage, fees, discounts or totals, rather than products."""

import re
from typing import NamedTuple

from basketry.jobs.readers.schema_inference.names import fold_text

_CHARGE_WORDS = frozenset(
    fold_text(
        """postage carriage shipping freight delivery discount fee surcharge charge deposit
        commission tip gratuity tax vat total subtotal rounding adjust adjustment coupon voucher
        giftcard none unknown misc miscellaneous manual sample bag donation payment cash change
        versand versandkosten porto fracht rabatt gutschein pfand trinkgeld summe gesamt mwst
        zwischensumme tragetasche livraison port frais remise pourboire consigne envio portes
        descuento propina bolsa frete desconto gorjeta sacola taxa spedizione sconto coperto
        totale verzendkosten korting statiegeld totaal frakt fragt pant rabat dostawa wysylka
        przesylka razem доставка скидка итого пакет kargo indirim toplam poset ongkir diskon
        运费 合计 送料 値引 値引き 合計 小計 手数料 レジ袋"""
    ).split()
)
_QUALIFIER_WORDS = frozenset(
    fold_text(
        """and of de di for on standard express next day flat rate free service bank card credit
        handling sales order grand item items gift carrier plastic paper shopping dotcom amazon bad
        debt bottle packaging cost small large related custom amount dhl ups dpd gls gastos spese
        koszt entrega servico"""
    ).split()
)
_PHRASE_PATTERN = re.compile(r"\b(gift ?(card|voucher)s?|custom amount)\b")
MIN_BEHAVIOUR_LINE_COUNT = 20


class ProductSummary(NamedTuple):
    """How one product id occurs in a sample."""

    product_id: str
    name: str
    line_count: int
    price_count: int
    """The number of distinct prices."""
    max_quantity: float


def is_non_product_name(name: str) -> bool:
    """Whether `name` is a charge, with at most words that qualify one: not `Delivery Van Toy`."""
    folded = fold_text(name)
    words = _split_words(folded)
    if _PHRASE_PATTERN.search(folded):
        return True
    if words[-1:] == ["bag"] and not {"carrier", "plastic", "paper", "shopping"} >= set(words[:-1]):
        return False
    return not _CHARGE_WORDS.isdisjoint(words) and set(words) <= _CHARGE_WORDS | _QUALIFIER_WORDS


def is_non_product(product: ProductSummary) -> bool:
    """Whether the name is a charge, or contains one and the product also behaves like one.

    A charge is never bought in multiples, and its price varies from line to line.
    """
    if is_non_product_name(product.name):
        return True
    behaves_like_charge = (
        product.line_count >= MIN_BEHAVIOUR_LINE_COUNT
        and product.max_quantity <= 1
        and product.price_count >= product.line_count / 3
    )
    return behaves_like_charge and not _CHARGE_WORDS.isdisjoint(
        _split_words(fold_text(product.name))
    )


def _split_words(text: str) -> list[str]:
    words = re.findall(r"[^\W\d_]+", text)
    return [word[:-1] if word[-1] == "s" and word[:-1] in _CHARGE_WORDS else word for word in words]
