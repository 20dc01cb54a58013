"""The words of column names, by concept. Case, accents and a plural "s" are ignored."""

CONCEPT_WORDS = {
    "order": """order invoice receipt ticket transaction basket bill trans txn trx tran tx ord
        inv rcpt so bestellung bestell auftrag rechnung bon beleg kassenbon quittung transaktion
        warenkorb commande cde facture panier recu pedido factura orden boleta recibo
        transaccion tique tiquete folio comprobante cesta encomenda fatura cupom transacao nf
        nfe nfce ordine fattura scontrino ricevuta transazione bestelling factuur kassabon
        transactie ordre faktura kvitto kvittering kvitterings transaksjon kuitti kuitin tilaus
        lasku zamowienie zamowienia faktury paragon paragonu transakcja transakcji objednavka
        objednavky uctenka заказ заказа чек чека накладная накладной транзакция транзакции
        siparis fis adisyon pesanan faktur struk transaksi 订单 訂單 单号 單號 小票 流水 交易
        发票 發票 单据 注文 受注 伝票 取引 レシート 会計 주문 영수증 거래 vbeln belnr docentry
        docnum comanda""",
    "document": """document doc voucher check cheque tab cart trip visit booking dokument
        vorgang piece documento nota dokumentu doklad dokladu tosite bilag документ документа
        belge evrak""",
    "session": "session sitzung sesion sessao сессия 会话 セッション",
    "sale": """sale sold purchase purchased ordered invoiced selling sell bought verkauf vk kauf
        vente vendue vendu achat commandee venta vendida compra venda vendita acquisto verkoop
        salg forsaljning kop myynti sprzedaz sprzedazy zakupu продажа продажи покупки satis
        penjualan jual 销售 銷售 购买 購買 下单 成交 売上 販売 購入 판매 구매""",
    "product": """product item article material merchandise goods prod itm art dish menu
        lineitem inventoryitem listing
        track book artikel produkt ware waren produit producto articulo produto
        artigo mercadoria prodotto articolo vare vara varu tuote tuotteen towar towaru produktu
        artykul zbozi товар товара номенклатура номенклатуры продукт urun malzeme stok produk
        barang 商品 产品 產品 货品 物料 宝贝 菜品 品目 製品 상품 제품 film movie""",
    "sku": """sku stockcode plu asin matnr partnumber partno partnum msku codart indeks артикул
        货号 貨號 品番 型番 stockitem partkey""",
    "barcode": """barcode ean upc gtin isbn jan barras barres barre barkod streckkod kreskowy
        штрихкод штрих 条码 条形码 條碼 バーコード 바코드""",
    "variant": "variant variation variante variacion variacao varyant variasi 规格",
    "id": """id no nr num number code key ref reference cd identifier uuid guid nbr sk fk pk n #
        № nummer kode kod numero nro codigo cod clave cve referencia codice referenz referentie
        referans numer numeru symbol cislo koodi tunnus номер код ид kodu numarasi nomor 编号
        編號 编码 編碼 代码 号 號 番号 コード 번호 코드""",
    "name": """name title description desc descr label text details particulars bezeichnung
        beschreibung titel benennung nom libelle designation intitule titre nombre descripcion
        titulo nome descricao designacao descrizione naam omschrijving navn namn benamning
        beskrivning beskrivelse tekst nimi nazwa opis nazev наименование название имя ad adi
        aciklama nama deskripsi 名称 名稱 标题 名 명 arktx maktx dscription""",
    "product_name": "品名 商品名",
    "line": """line position row seq sequence detail index idx ln lineno sub entry zeile posten
        ligne linea renglon partida detalle linha riga regel rad linje rivi pozycja pozycji lp
        строка строки позиция satir sira baris 行 序号 明細 明细 posnr itemized""",
    "customer": """customer client buyer user member household shopper patron purchaser consumer
        cust cardholder debtor hshd kunde kunden kd kaufer debitor mitglied acheteur cliente
        comprador usuario socio acquirente utente klant debiteur koper kund medlem asiakas
        asiakkaan klient klienta kontrahent kontrahenta nabywca kupujacy zakaznik zakaznika
        клиент клиента покупатель покупателя контрагент musteri cari alici uye pelanggan pembeli
        客户 客戶 顾客 会员 會員 用户 买家 顧客 会員 得意先 購入者 注文者 고객 회원 구매자 kunnr
        kunag cardcode cardname cli
        soldto username userid consumidor kontakt""",
    "party": """ragionesociale razonsocial razaosocial raisonsociale
        account contact partner party entity company person visitor guest billto billing payer
        firma tiers societe relatie cpf cnpj nif nit rut ruc dni rfc debitorenkonto""",
    "loyalty": """loyalty reward membership kundenkarte fidelite fidelidad fidelizacion
        fidelidade fedelta fidelity klantenkaart lojalnosciowa lojalnosciowej лояльности sadakat""",
    "card": """card karte carte tarjeta cartao carta tessera kaart kort karta karty карта карты
        kart 卡""",
    "email": "email mail courriel correo epost eposta sahkoposti почта 邮箱 メール メールアドレス",
    "phone": "phone mobile tel telephone telefon telefono telefone телефон 手机 电话 電話",
    "unique": "unique unico",
    "store": """store shop branch outlet location site restaurant venue loc filiale filial laden
        markt standort magasin boutique tienda sucursal local loja negozio pdv winkel vestiging
        filiaal butik butikk myymala sklep sklepu prodejna магазин магазина точка magaza sube
        toko cabang gerai 门店 門市 店铺 店舗 分店 店 매장 점포 werks establishment storefront
        punto""",
    "till": """till register terminal pos lane device workstation checkout kasse kassen caisse
        caja caixa cassa kassa kasa kasy касса кассы 收银机 机号 レジ 端末""",
    "staff": """cashier seller vendor supplier employee staff rep salesperson salesman server
        waiter clerk operator agent manager merchant manufacturer owner by driver associate
        kassierer verkaufer bediener mitarbeiter lieferant hersteller vendeur caissier
        fournisseur cajero vendedor empleado proveedor operador fornecedor cassiere operatore
        venditore fornitore verkoper medewerker leverancier saljare selger kassor myyja kasjer
        sprzedawca кассир продавец менеджер поставщик kasiyer satici kasir penjual 收银员 营业员
        卖家 供应商 担当 スタッフ""",
    "date": """date datetime timestamp day dt ts ymd epoch when datum tag jour fecha dia data
        giorno dato dag pvm paiva paivamaara dzien дата tarih tarihi tanggal tgl 日期 日付 日時
        年月日 日 일자 일시 날짜 fkdat audat erdat budat""",
    "time": """time zeit uhrzeit zeitpunkt zeitstempel heure hora horario ora orario tijd
        tijdstip tid tidpunkt tidspunkt klokkeslett aika czas godzina cas время saat saati waktu
        jam 时间 時間 時刻 시간""",
    "hour": "hour stunde",
    "weekday": "weekday dow dayofweek wochentag",
    "created": """created creation create placed opened posting issue issued event business
        erstellt emision emissao creacion criacao aangemaakt wystawienia utworzenia создания
        olusturma dibuat 创建 作成""",
    "paid": """paid closed completed processed approved posted settled bezahlt paye pagado pago
        betaald 付款""",
    "later": """ship shipped shipping shipment delivery delivered deliver due required requested
        promised updated update modified fulfilled fulfillment fulfilment dispatch dispatched
        estimated expected limit export exported import sync pickup payout end carrier freight
        postage recipient receiver versand liefer lieferung fallig falligkeit geandert livraison
        expedition echeance envio entrega vencimiento vencimento frete spedizione consegna
        scadenza verzend lever verval leverans forfall dostawy wysylki termin доставки отгрузки
        teslim teslimat kargo vade pengiriman kirim 发货 收货 运费 更新 出荷 発送 配送 納品 送料
        배송""",
    "personal": """birth birthday dob born signup registration registered joined join since
        expiry expiration expires first last previous prior launch release age gender sex
        segment geburt naissance nacimiento nascimento nascita geboorte urodzenia рождения dogum
        lahir vorname nachname prenom apellido 生日 生年 性别 性別 年龄""",
    "quantity": """quantity qty stockqty
        qnty quant units pieces pcs menge anzahl stuck stk quantite qte
        cantidad cant unidades quantidade qtd qtde quantita qta pezzi aantal hoeveelheid antal
        antall maara kpl ilosc liczba mnozstvi pocet количество кол колво miktar miktari adet
        adedi kuantitas 数量 數量 件数 個数 点数 수량 kwmeng fkimg""",
    "count": "count cnt jumlah jml",
    "price": """price rate mrp preis prix pu precio pvp preco prezzo prijs pris hinta cena цена
        fiyat fiyati harga 单价 單價 价格 售价 単価 価格 단가 가격 netpr""",
    "amount": """amount amt value revenue turnover spend extended ext betrag wert umsatz montant
        importe monto valor importo valore bedrag omzet belopp belop summa wartosc kwota castka
        сумма стоимость выручка tutar tutari 金额 金額 금액 netwr vl vlr""",
    "total": """total subtotal sum gesamt summe totale totaal totalt yhteensa razem celkem итого
        toplam 合计 小计 总 合計 小計 합계""",
    "unit": """unit each per einzel unitaire unitario unitaria stuks eenheid styck enhet
        jednostkowa jedn birim satuan""",
    "cost": "cost cogs kosten ek cout costo coste custo koszt себестоимость maliyet 成本 原価",
    "adjustment": """tax vat gst discount disc fee tip commission profit margin coupon promo
        promotion saving credit redeemed
        percent pct % mwst ust steuer rabatt tva remise iva impuesto descuento
        desconto icms sconto btw korting moms mva alv rabat ндс скидка kdv indirim iskonto pajak
        ppn diskon 税额 折扣 优惠 消費税 値引 割引""",
    "refund": """refund refunded return returned rma retoure retouren ruckgabe erstattung retour
        remboursement devolucion devoluciones reembolso devolucao devolucoes reso resi retur
        zwrot zwroty возврат возвраты iade pengembalian 退款 退货 返品 返金 반품""",
    "void": """void voided cancelled canceled cancel cancellation deleted storno storniert
        annule annulation anulado anulacion cancelado cancelamento annullato geannuleerd
        anulowano отмены iptal batal dibatalkan 取消 キャンセル""",
    "category": """category categories subcategory subclass class aisle family commodity genre
        cat kategorie warengruppe categorie famille rayon categoria familia rubro famiglia
        kategori kategoria категория 类别 类目 分类 分類 品类 類別 カテゴリ カテゴリー 카테고리
        분류 matkl""",
    "group": """group department dept section division collection gruppe groupe grupo
        departamento seccion secao gruppo reparto groep grupp ryhma grupa skupina группа grubu
        grup 部門 部门""",
    "type": "type kind typ tipo soort rodzaj тип вид tur turu tipi jenis 类型 種別 区分",
    "status": """status state statut etat estado estatus situacao stato статус durum durumu 状态
        状態 ステータス 상태""",
    "attribute": """address addr street city zip postal postcode country region province county
        territory area latitude longitude weight size color colour brand currency note comment
        memo url image payment tender method mode channel source option modifier tracking po
        parent original related external rating review score stock inventory available remaining
        point balance flag is has uom measure batch lot serial table seat shift warehouse year
        month week quarter adresse strasse stadt ort plz land gewicht marke wahrung zahlung
        zahlungs einheit lager ville pays marque paiement direccion ciudad pais marca moneda
        metodo cidade pagamento citta plaats betaal miasto platnosci адрес город оплаты бренд
        sehir odeme kota alamat pembayaran 地址 支付 品牌 备注 单位 住所 支払 単位""",
    "filler": """of the at on in to a e s de del da do du des di la le l d el van der net gross
        netto brutto brut bruto neto ht ttc incl excl inc ex usd eur gbp utc full display header
        head info actual retail regular base main во 税込 税抜""",
}
