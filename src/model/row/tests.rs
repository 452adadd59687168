use bson::{Bson, DateTime, doc};
use proptest::prelude::*;

use super::*;
use crate::model::config::Payload;
use crate::seeded;

fn with_value<T>(value: Bson, read: impl FnOnce(Value) -> T) -> T {
    read(Document::new(&doc! { "v": value }.to_vec().unwrap()).unwrap().get("v").unwrap().unwrap())
}

fn key_of(value: impl Into<Bson>) -> (&'static str, String) {
    let mut text = Vec::new();
    (with_value(value.into(), |value| key::put_text(&mut text, value).unwrap()), String::from_utf8(text).unwrap())
}

fn decimal(text: &str) -> Bson {
    Bson::Decimal128(text.parse().unwrap())
}

fn json(bytes: &[u8], form: Payload) -> (String, bool) {
    let (mut out, mut scratch) = (Vec::new(), Vec::new());
    let mut json = Json::new(&mut out, form, &mut scratch);
    json.value(Value::Object(Document::new(bytes).unwrap())).unwrap();
    let inexact = json.inexact;
    (String::from_utf8(out).unwrap(), inexact)
}

/// The document, with each `X` in it made an `a`, which can repeat a key.
fn repeating(document: bson::Document) -> Vec<u8> {
    document.to_vec().unwrap().into_iter().map(|byte| if byte == b'X' { b'a' } else { byte }).collect()
}

#[test]
fn keys_are_equal_exactly_when_mongodbs_are() {
    let binary = |subtype: u8| Bson::from(bson::Binary { subtype: subtype.into(), bytes: vec![1; 16] });
    let classes: Vec<Vec<Bson>> = vec![
        vec![1.into(), 1_i64.into(), 1.0.into(), decimal("1.00")],
        vec![0.into(), (-0.0).into(), decimal("-0E+10")],
        vec![0.5.into(), decimal("0.50")],
        vec![0.1.into()],
        vec![decimal("0.1")],
        vec![1e22.into(), decimal("1E+22")],
        vec![1e23.into()],
        vec![decimal("1E+23")],
        vec![9_007_199_254_740_993_i64.into()],
        vec![9_007_199_254_740_992_i64.into(), 9_007_199_254_740_992.0.into()],
        vec![f64::NAN.into(), decimal("NaN")],
        vec![f64::NEG_INFINITY.into(), decimal("-Infinity")],
        vec![decimal("1E+6000"), decimal("10E+5999")],
        vec!["1".into(), Bson::Symbol("1".into())],
        vec![doc! { "a": 1, "b": [2.0] }.into(), doc! { "a": 1.0, "b": [decimal("2")] }.into()],
        vec![doc! { "b": [2], "a": 1 }.into()],
        vec![doc! { "a": "1", "b": [2] }.into()],
        vec![binary(0)],
        vec![binary(3)],
        vec![binary(4)],
        vec!["01010101-0101-0101-0101-010101010101".into()],
        vec![Bson::Null],
        vec!["null".into()],
    ];
    let keys: Vec<_> = classes
        .iter()
        .enumerate()
        .flat_map(|(class, values)| values.iter().map(move |value| (class, key_of(value.clone()))))
        .collect();
    for (class, key) in &keys {
        assert!(keys.iter().all(|(other_class, other)| (class == other_class) == (key == other)), "{key:?}");
    }
    assert_eq!(
        [key_of(-12.5), key_of(binary(4))],
        [("number", "-12.5".into()), ("uuid", "01010101-0101-0101-0101-010101010101".into())]
    );
}

#[test]
fn a_mask_reaches_every_occurrence_of_a_repeated_key_at_any_depth() {
    let paths = |texts: [&str; 2]| texts.map(|text| text.parse::<FieldPath>().unwrap());
    let (exclude, hash, key) = (paths(["a.b", "h.gone"]), paths(["m.*.a", "h"]), HashKey::new(b"key"));
    let masks = crate::base::mask::Masks { exclude: &exclude, hash: &hash, ..Default::default() };
    let bytes = repeating(doc! {
        "a": { "b": "secret", "c": 1 }, "X": [[{ "b": { "deep": "secret" } }], 2],
        "m": { "k": { "a": "secret", "X": ["secret", null] } }, "h": { "text": "secret" },
    });
    let masked = Masker::default().apply(masks, &|_, value| key.hash(value), Document::new(&bytes).unwrap());
    let (text, _) = json(&masked.unwrap().copy.unwrap(), Payload::Relaxed);
    let hash = key.hash(Value::String(b"secret")).unwrap();
    let object = with_value(doc! { "text": "secret" }.into(), |value| key.hash(value).unwrap());
    assert_eq!(
        text,
        format!(r#"{{"a":{{"c":1}},"a":[[{{}}],2],"m":{{"k":{{"a":"{hash}","a":["{hash}",null]}}}},"h":"{object}"}}"#)
    );
}

#[test]
fn a_repeated_key_is_noticed_in_small_and_large_objects() {
    for others in [0, 40] {
        let mut document: bson::Document =
            (0..others).map(|n| (format!("k{n}"), Bson::from(doc! { "k0": 1 }))).collect();
        document.extend(doc! { "a": 1, "X": 2 });
        assert!(!json(&document.to_vec().unwrap(), Payload::Relaxed).1);
        assert!(json(&repeating(doc! { "in": [document] }), Payload::Relaxed).1);
    }
}

#[test]
fn what_is_sealed_opens_only_with_its_key() {
    let (key, other) = (HashKey::new(b"key"), HashKey::new(b"other"));
    let sealed = seal(Some(&key), b"an id");
    assert_eq!([Some(&key), Some(&other), None].map(|key| unseal(key, &sealed)), [Some(b"an id".to_vec()), None, None]);
}

#[test]
fn any_byte_at_any_place_of_a_string_is_written_as_serde_writes_it() {
    for (length, place) in (1..=34).flat_map(|length| (0..length).map(move |place| (length, place))) {
        for byte in [0, 1, 0x1f, b' ', b'!', b'"', b'#', b'[', b'\\', b']', 0x7f, 0x80, 0xa2, 0xdc, 0xff] {
            let (mut text, mut out, mut keys) =
                (Vec::from_iter((b'a'..=b'z').cycle().take(length)), Vec::new(), Vec::new());
            text[place] = byte;
            let mut json = Json::new(&mut out, Payload::Relaxed, &mut keys);
            json.value(Value::String(&text)).unwrap();
            assert_eq!(json.inexact, !byte.is_ascii());
            assert!(!byte.is_ascii() || out == serde_json::to_vec(str::from_utf8(&text).unwrap()).unwrap(), "{text:?}");
        }
    }
}

/// The example's orders, with a column of each type for the field `v`, and two masks.
fn table_of_every_type() -> Table {
    let mut spec: serde_json::Value =
        serde_json::from_str(include_str!("../../../examples/shop/generated/tables/orders/job.json")).unwrap();
    let column = |r#type| {
        let sampled = serde_json::json!({ "filled": 0, "newest": 0, "misfit": 0 });
        serde_json::json!({ "name": r#type, "type": r#type, "holds": "field", "path": "v", "sampled": sampled })
    };
    let types = "STRING INT64 FLOAT64 NUMERIC BIGNUMERIC BOOL TIMESTAMP DATE BYTES JSON".split(' ');
    spec["table"]["columns"].as_array_mut().unwrap().extend(types.map(column));
    (spec["table"]["exclude"], spec["table"]["hash"]) = (["m.gone"].into(), ["m.hashed"].into());
    serde_json::from_value(spec["table"].take()).unwrap()
}

/// Values on the edges of what columns take.
fn awkward() -> impl Strategy<Value = Bson> {
    prop_oneof![
        value(),
        any::<[u8; 16]>().prop_map(|bytes| bson::Decimal128::from_bytes(bytes).into()),
        "-?[0-9]{1,34}E-?[0-9]{1,2}".prop_map(|text| decimal(&text)),
        "[0-9]{4}-[01][0-9]-[0-3][0-9](T[0-2][0-9]:[0-6][0-9]:[0-6][0-9](\\.[0-9]{0,7})?(Z|[-+][012][0-9]:[0-9]{2}))?"
            .prop_map(Bson::from),
        "[-+]?[0-9]{0,40}\\.?[-0-9é]{0,40}".prop_map(|text| doc! { "$numberDecimal": text }.into()),
    ]
}

fn value() -> impl Strategy<Value = Bson> {
    let leaf = prop_oneof![
        any::<i32>().prop_map(Bson::from),
        any::<i64>().prop_map(Bson::from),
        prop::num::f64::ANY.prop_filter("NaN equals nothing", |n| !n.is_nan()).prop_map(Bson::from),
        "(?s).{0,12}".prop_map(Bson::from),
        prop_oneof![any::<i64>(), 0..253_402_300_800_000i64].prop_map(|millis| DateTime::from_millis(millis).into()),
        any::<[u8; 12]>().prop_map(|id| bson::oid::ObjectId::from_bytes(id).into()),
        (0..6u8, any::<[u8; 16]>()).prop_map(|(subtype, bytes)| bson::Binary {
            subtype: subtype.into(),
            bytes: bytes.into()
        }
        .into()),
        any::<(u32, u32)>().prop_map(|(time, increment)| bson::Timestamp { time, increment }.into()),
        prop::sample::select(vec![
            Bson::Null,
            Bson::MinKey,
            Bson::MaxKey,
            Bson::Undefined,
            Bson::Symbol("s".into()),
            Bson::JavaScriptCode("f".into())
        ]),
        Just(bson::Regex { pattern: bson::raw::cstr!("\"").into(), options: bson::raw::cstr!("i").into() }.into()),
        Just(bson::JavaScriptCodeWithScope { code: "x".into(), scope: doc! { "x": 1 } }.into()),
    ];
    leaf.prop_recursive(3, 16, 4, |inner| {
        let members = prop::collection::vec(("[^\0$]{0,4}", inner.clone()), 0..4)
            .prop_map(|members| Bson::Document(members.into_iter().collect()));
        prop_oneof![prop::collection::vec(inner, 0..4).prop_map(Bson::Array), members]
    })
}

/// Relaxed JSON does not say how wide an integer was.
fn narrowed(value: Bson) -> Bson {
    match value {
        Bson::Int64(n) => i32::try_from(n).map_or(value, Bson::Int32),
        Bson::Array(items) => items.into_iter().map(narrowed).collect(),
        Bson::Document(members) => {
            Bson::Document(members.into_iter().map(|(key, member)| (key, narrowed(member))).collect())
        }
        other => other,
    }
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn the_bson_crate_reads_a_payload_back_as_the_document(value in value()) {
        let document = doc! { "v": value };
        let read_back = |form| Bson::try_from(serde_json::from_str::<serde_json::Value>(&json(&document.to_vec().unwrap(), form).0).unwrap()).unwrap();
        prop_assert_eq!(read_back(Payload::Canonical), Bson::from(document.clone()));
        prop_assert_eq!(read_back(Payload::Relaxed), narrowed(document.clone().into()));
    }

    #[test]
    fn any_bytes_are_refused_as_broken_or_give_a_row_with_no_silent_null(id in awkward(), v in awkward(), masked in value(), damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..3)) {
        static TABLE: std::sync::LazyLock<Table> = std::sync::LazyLock::new(table_of_every_type);
        let mut bytes = doc! { "_id": id, "v": v, "m": [{ "gone": &masked, "hashed": &masked }] }.to_vec().unwrap();
        damage.iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = *byte);
        let (encoder, mut rows) = (Encoder::new(&TABLE, &[], Some(HashKey::new(b"key"))).unwrap(), Rows::new(&TABLE));
        let encoded = encoder.encode(&bytes, &mut rows, &mut Tally::new(&TABLE), &mut Scratch::default(), &mut |_| unreachable!());
        let sound = Document::new(&bytes).ok().filter(|own| own.check().is_ok() && matches!(own.get("_id"), Ok(Some(_))));
        prop_assert!(encoded.is_ok() || sound.is_none());
        let Some(document) = sound else { return Ok(()) };

        let line = rows.lines().next().unwrap();
        let cell = |name: &str| line[TABLE.columns.iter().position(|column| column.name == name).unwrap()];
        prop_assert!(serde_json::from_slice::<serde_json::Value>(cell("_payload").unwrap()).is_ok());
        let key = encoder.key(document, false).unwrap();
        prop_assert_eq!(&key, &Key::new([cell("_id").unwrap(), cell("_id_type").unwrap()]));
        prop_assert_eq!(key.has_id(), key.to_id().is_some());
        if let Some(id) = key.to_id() {
            prop_assert_eq!(encoder.key(Document::new(&id).unwrap(), false).unwrap(), key);
        }
        let is_there = !matches!(document.get("v"), Ok(None | Some(Value::Null | Value::Undefined)));
        let misfits = Vec::from_iter(str::from_utf8(cell("_misfits").unwrap_or_default()).unwrap().split(','));
        for column in TABLE.columns.iter().filter(|column| column.name == column.r#type.to_string()) {
            prop_assert_eq!(cell(&column.name).is_some() || misfits.contains(&column.name.as_str()), is_there);
            cell(&column.name).inspect(|cell| drop(cell_text(cell, column.r#type)));
        }
    }

    #[test]
    fn a_decimal_is_spelled_as_the_bson_crate_spells_it(digits in 0..10u128.pow(34), shift in 0..35u32, exponent in prop_oneof![-45..5i32, -6176..6111], negative: bool) {
        let bits = u128::from(negative) << 127 | ((exponent + 6176) as u128) << 113 | (digits / 10u128.pow(shift));
        prop_assert_eq!(json::decimal_text(&bits.to_le_bytes()), bson::Decimal128::from_bytes(bits.to_le_bytes()).to_string());
    }

    #[test]
    fn a_decimal_is_parsed_as_the_bson_crate_parses_it(text in "-?0?[0-9]{1,20}(0{0,20}|[0-9]{0,20})(\\.0{0,9}[0-9]{0,12}0{0,25})?") {
        let ours = crate::base::decimal::Decimal::encode(&text);
        prop_assert_eq!(ours, text.parse::<bson::Decimal128>().ok().map(|decimal| decimal.bytes()));
    }
}
