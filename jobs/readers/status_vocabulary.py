"""The words of status, event, line type and void columns, in the common languages of exports."""

import re
import unicodedata
from functools import cached_property

_UNSPACED_SCRIPT = re.compile("[\u0e00-\u0e7f\u1100-\u11ff\u3040-\u9fff]")
"""Thai, Korean, Japanese and Chinese, whose words are matched as substrings."""


def normalize_words(text: str) -> str:
    """Returns the words of `text` in lower case without accents: `isVoid_é` is `is void e`."""
    spaced = (
        re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)
        .casefold()
        .translate(str.maketrans("\u0131đł", "idl"))
    )
    characters = unicodedata.normalize("NFKD", spaced)
    unaccented = "".join(c for c in characters if not unicodedata.category(c).startswith("M"))
    return " ".join(re.findall(r"[^\W_]+", unaccented))


class Vocabulary:
    """Comma-separated terms that match whole words. `*` at either end matches any letters."""

    def __init__(self, terms: str) -> None:
        self._terms = terms

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        alternatives = []
        for term in sorted(map(str.strip, self._terms.split(",")), key=len, reverse=True):
            words = normalize_words(term)
            if not _UNSPACED_SCRIPT.search(words):
                prefix = r"\w*" if term.startswith("*") else ""
                suffix = r"\w*" if term.endswith("*") else ""
                words = rf"\b{prefix}{words.replace(' ', ' ?')}{suffix}\b"
            alternatives.append(words)
        return re.compile("|".join(alternatives))

    def occurs_in(self, words: str) -> bool:
        """Returns whether the result of `normalize_words` contains a term."""
        return bool(self._pattern.search(words))

    def matches_all(self, words: str) -> bool:
        """Returns whether the result of `normalize_words` consists of terms only."""
        return bool(words) and not self.remove_from(words)

    def remove_from(self, words: str) -> str:
        """Returns the result of `normalize_words` without the terms."""
        return " ".join(self._pattern.sub(" ", words).split())


# Column names.
STATUS_NAMES = Vocabulary(
    """*status, statut, estado, estatus, situacao, situacion, stato, etat, durum*, stan, stav,
    tila, allapot, статус, состояние, trang thai, 状态, 狀態, ステータス, 状況, 状態, 상태, สถานะ"""
)
TYPE_NAMES = Vocabulary(
    """*type, *typ, *state, stage, kind, event*, action, activity, behavio*, interaction, result,
    outcome, operation, operacion, operacao, tipo, soort, art, belegart, buchungsart, vorgang*,
    auftragsart, positionsart, ereignis, aktion, evenement, accion, rodzaj, turu, tipi, тип, вид,
    операция, событие, 类型, 類型, 行为, 区分, 種別, 種類, 구분, 유형"""
)
"""Names that also describe many things other than a sale, so that the values must decide."""
OTHER_SUBJECTS = Vocabulary(
    """product*, produ*, artikel*, article, articulo, articolo, sku, listing, catalog*, stock,
    inventory, customer*, client*, kunde*, klant*, member*, user, account, loyalty, subscri*,
    marital, civil, familien*, employ*, staff, store, shop, vendor, supplier, seller, tax, vat,
    email, sms, marketing, newsletter, review, risk, fraud, sync*, print*, export*, payout, coupon,
    discount, promo*, campaign, device, browser, card, tender, method, mode, address, province,
    товар*, клиент*, 商品, 会员, 会員, 客户, 顧客, 库存, 在庫, 고객, 상품"""
)
PAYMENT_NAMES = Vocabulary(
    "pay*, pago, pagamento, paiement, zahl*, betaal*, odeme, оплат*, 支付, 支払, 결제"
)
REVERSAL_NAMES = Vocabulary(
    """void, voided, cancel, canceled, cancelled, cancellation, cancelad*, anulad*, annul*, storn*,
    deleted, geloscht, refund, refunded, return, returned, retour*, devuelto, devolucion, reversed,
    iptal, отмен*, возврат*, 取消, キャンセル, 作废, 退货, 退款, 返品, 취소"""
)
REFUND_VALUES = Vocabulary(
    """refund*, return*, credit, retour*, gutschrift, erstattung, avoir, rembours*, devolu*,
    reembolso, reso, zwrot, iade, возврат*, 退货, 退款, 返品, 반품"""
)
NON_SALE_FLAG_NAMES = Vocabulary("test, training, draft, failed, abandoned")
SALE_FLAG_NAMES = Vocabulary("purchase, purchased, bought")
FLAG_NAME_FILLERS = Vocabulary(
    """is, was, has, been, flag, flg, ind, indicator, yn, y n, order, line, item, sale, receipt,
    transaction, invoice, check, ticket, mode, status, ist, kz, kennzeichen, es, 是否, フラグ, 区分,
    标志, 여부, 已"""
)

# Values.
TRUE_VALUES = Vocabulary(
    "true, t, yes, y, 1, 1 0, x, ja, j, wahr, oui, vrai, si, sim, s, tak, evet, да, 是, はい"
)
FALSE_VALUES = Vocabulary(
    "false, f, no, n, 0, nein, falsch, nee, non, faux, nao, nie, hayir, нет, 否, いいえ"
)
PURCHASES = Vocabulary(
    """paid, unpaid, complete, completed, delivered, shipped, unshipped, dispatched, despatched,
    sent, fulfilled, unfulfilled, fulfillment, shipment, shipping, delivery, transit, open, closed,
    processing, processed, in process, in progress, pending, hold, new, placed, created, confirmed,
    accepted, approved, authorized, authorised, captured, settled, success*, succeeded, ok, done,
    finished, final, finalized, invoiced, invoice, billed, posted, booked, released, received,
    collected, picked, packed, ready, resolved, overdue, backorder*, valid, normal, sale, sales,
    sold, purchase*, buy, bought, order, ordered, transaction, receipt, to ship, to receive, beleg,
    abiert*, archivad*, recibid*, recebid*, listo, preparacion, en camino, cerrad*, bezahlt,
    abgeschlossen, versendet, versandt, verschickt, *geliefert, zugestellt, offen,
    bearbeitung, erledigt, gebucht, bestatigt, verkauf, kauf, rechnung,
    paye*, livre*, expedie*, termine*, valide*, en cours, accepte*, confirme*, vente, achat,
    factur*, pagad*, completad*, completo, entregad*, enviad*, procesando, pendiente, aprobad*,
    confirmad*, finalizad*, venta, compra, pago, concluid*, entregue, aprovad*, faturad*, venda,
    pagato, completat*, consegnat*, spedit*, evaso, lavorazione, vendita, acquisto, fattura,
    betaald, voltooid, afgerond, verzonden, geleverd, verkoop, betald, betalt, levererad, slutford,
    oplacon*, zrealizowan*, wyslan*, dostarczon*, sprzedaz, tamamlandi, teslim edildi, kargoda,
    odendi,
    satis, selesai, dikirim, hoan thanh, оплачен*, выполнен*, достав*, завершен*, отправлен*,
    продажа, покупка, приход, 完成, 成功, 已付款, 已支付, 发货, 收货, 签收, 购买, 销售, 正常, 完了,
    発送, 出荷, 入金済, 購入, 売上, 販売, 通常, 완료, 배송, 구매, 판매, 정상, สำเร็จ"""
)
NON_PURCHASES = Vocabulary(
    """fail*, cancel*, void*, refund*, return, returns, returned, expired, declined, denied,
    rejected, reversed, reversal, chargeback, charged back, abandoned, aborted, deleted, trash*,
    error, fraud, suspected fraud, unavailable, unsuccessful, incomplete, restocked, draft, quote,
    quoted, quotation, estimate, pro forma, test, training, no sale, credit note, credit memo,
    not completed, not complete, not approved, pending payment, view*, page view,
    pv, click*, impression, cart, add to cart, remove from cart, add to basket, wish list, fav,
    favorite, favourite, search, browse, begin checkout, checkout started, add payment info,
    *abbruch, *training, storn*,
    abgebrochen, fehlgeschlagen, *erstattet, *erstattung, retour*, ruckgabe, gutschrift,
    abgelehnt, abgelaufen, entwurf, angebot, warenkorb, zahlung ausstehend,
    annul*, rembours*, echou*, echec, erreur, refuse*, expire*, brouillon, devis, avoir, panier,
    attente de paiement, anulad*, anulacion, reembols*, devuelt*, devol*, fallid*, rechazad*,
    caducad*, borrador, presupuesto, cotizacion, carrito, nota de credito, pendiente de pago,
    estorn*, falh*, malsucedido, recusad*, expirad*, rascunho, orcamento, carrinho,
    aguardando pagamento, rimbors*, fallit*, rifiutat*, scadut*, reso, bozza, preventivo, carrello,
    geannuleerd, terugbetaald, mislukt, offerte, makulerad, avbruten, aterbetald, retur,
    anulowan*, zwrot*, zwrocon*, nieudan*, zrusen*, iptal*, iade, basarisiz, batal, dibatalkan,
    da huy, отмен*, возврат*, возвращен*, отклонен*, ошибка, черновик, просмотр, корзин*,
    取消, 关闭, 關閉, 退款, 退货, 退貨, 失败, 失敗, 作废, 待付款, 等待买家付款, 浏览, 点击,
    加购, 收藏, 购物车, キャンセル, 返品, 返金, 無効, 見積, 閲覧, カート,
    취소, 환불, 반품, 실패, ยกเลิก"""
)
AMBIGUOUS_VALUES = Vocabulary("awaiting payment")
"""A sale on credit in accounting software, and an abandoned checkout in a shop."""
QUALIFIERS = Vocabulary(
    """partial*, partly, part, not, no, non, none, never, requested, teil*, nicht, kein*, partiel*,
    parcial*, parzial*, nao, sin, gedeeltelijk, niet, czesciow*, kismi, частичн*, не, 部分, 一部,
    未, 无, 没有, なし, 부분"""
)
"""Words with which a reversal leaves a purchase, as in `partially refunded` or `not returned`."""
UNCONDITIONAL_NON_PURCHASES = Vocabulary("no sale, not completed, not complete, not approved")
PRODUCT_LINES = Vocabulary(
    """item, items, product, products, line item, sale line, order line, sku, goods, merchandise,
    article, artikel, produit, producto, produto, prodotto, articulo, articolo, товар, 商品, 상품"""
)
CHILD_LINES = Vocabulary("line")
PARENT_LINES = Vocabulary("sale, order, invoice, receipt, transaction, header")
PAYMENT_LINES = Vocabulary("payment, payments, tender, zahlung, paiement, pagamento, 支払")
CHARGE_LINES = Vocabulary(
    """tax, taxes, vat, shipping, freight, postage, total, subtotal, discount, coupon, fee, fees,
    tip, gratuity, surcharge, rounding, change, adjustment, transfer, payout, comment, note,
    steuer, mwst, versand, versandkosten, summe, rabatt, tva, remise, frais, iva, impuesto, envio,
    descuento, frete, desconto, sconto, spedizione, btw, korting, скидка, итого, 税, 送料, 合計,
    小計, 値引, 运费, 合计"""
)
OTHER_VALUES = Vocabulary(
    """active, inactive, archived, discontinued, in stock, out of stock, married, single, gold,
    silver, cash, card, credit card, debit, debit card, paypal, cheque"""
)
"""Values that show a column to describe a product, a customer or a payment method."""
