//! Reads a collection's options and indexes, as a server lists them and as mongodump saves them.

use bson::{Bson, Document};

use crate::base::FieldPath;
use crate::base::kind::Kind;
use crate::base::path::Segment;
use crate::model::schema::{CollectionKind, Facts, Index};

#[derive(Default)]
pub struct Metadata {
    pub facts: Facts,
    /// The paths that the validator or the options declare, parents first, each with its possible kinds.
    pub declared: Vec<(FieldPath, Vec<Kind>)>,
    /// From a server only.
    pub uuid: Option<String>,
    /// The indexes that can serve a range query.
    pub ranged: Vec<RangedIndex>,
    /// The indexes that could serve one, if they were not hidden.
    pub hidden: Vec<RangedIndex>,
    pub index_names: Vec<String>,
    /// The collection's shortest TTL, in seconds.
    pub expiry: Option<u64>,
    /// The server keeps what it needs to give each update's result in a change stream.
    pub has_post_images: bool,
    /// The documents are stored in the order of `_id`, which has no index of its own.
    pub is_clustered: bool,
}

pub struct RangedIndex {
    pub first_key: FieldPath,
    pub name: String,
    pub sparse: bool,
}

impl Metadata {
    pub fn new<'a>(options: &Document, indexes: impl IntoIterator<Item = &'a Document>) -> Self {
        let indexes = Vec::from_iter(indexes);
        let keys = indexes.iter().filter_map(|spec| spec.get_document("key").ok()).flatten();
        let geospatial =
            keys.filter(|(_, kind)| kind.as_str() == Some("2dsphere")).map(|(key, _)| FieldPath::dotted(key)).collect();
        let specs: Vec<(&Document, Index)> =
            indexes.into_iter().filter_map(|spec| Some((spec, index(spec)?))).collect();
        let named = |(spec, index): &(&Document, Index)| RangedIndex {
            first_key: index.keys[0].clone(),
            name: spec.get_str("name").unwrap_or_default().to_owned(),
            sparse: is_set(spec, "sparse"),
        };
        let ranged = specs.iter().filter(|(_, index)| index.ranged).map(named).collect();
        let hidden = specs.iter().filter(|(spec, _)| is_set(spec, "hidden") && can_range(spec)).map(named).collect();
        let index_names = specs.iter().map(|spec| named(spec).name).collect();
        let seconds = |settings: &Document| match settings.get("expireAfterSeconds")? {
            Bson::Double(seconds) => Some(*seconds as u64),
            other => other.as_i64().or(other.as_i32().map(i64::from)).map(|seconds| seconds as u64),
        };
        let expiry = specs.iter().map(|(spec, _)| *spec).chain([options]).filter_map(seconds).min();
        let mut indexes: Vec<Index> = specs.into_iter().map(|(_, index)| index).collect();
        indexes.sort();
        indexes.dedup();
        let mut metadata = Self {
            facts: Facts { indexes: Some(indexes), geospatial, ..Facts::default() },
            ranged,
            hidden,
            index_names,
            expiry,
            is_clustered: options.contains_key("clusteredIndex"),
            ..Self::default()
        };
        let images = options.get_document("changeStreamPreAndPostImages");
        metadata.has_post_images = images.is_ok_and(|images| is_set(images, "enabled"));
        if let Ok(series) = options.get_document("timeseries") {
            let time = FieldPath::key(series.get_str("timeField").unwrap_or_default());
            metadata.declared.push((time.clone(), vec![Kind::Date]));
            metadata.facts.required.push(time.clone());
            metadata.facts.time_field = Some(time);
            metadata.facts.kind = CollectionKind::TimeSeries;
        } else if options.contains_key("viewOn") {
            metadata.facts.kind = CollectionKind::View;
        } else if is_set(options, "capped") {
            metadata.facts.kind = CollectionKind::Capped;
        }
        let validator = options.get_document("validator");
        if let Ok(schema) = validator.and_then(|validator| validator.get_document("$jsonSchema")) {
            metadata.facts.description = description(schema);
            metadata.declare(&FieldPath::default(), schema, true);
        }
        metadata
    }

    /// Keeps what holds for another tenant's collection too. A shard key, or another kind, counts if either has it.
    pub fn shared_with(mut self, other: Self) -> Self {
        self.declared.retain(|declared| other.declared.contains(declared));
        self.facts.required.retain(|path| other.facts.required.contains(path));
        self.facts.indexes.iter_mut().for_each(|indexes| indexes.retain(|index| other.facts.indexes().contains(index)));
        if !other.facts.kind.has_change_stream() {
            self.facts.kind = other.facts.kind;
        }
        if self.facts.shard_key.iter().all(|path| path.starts_with(&FieldPath::id())) {
            self.facts.shard_key = other.facts.shard_key;
        }
        self
    }

    fn declare(&mut self, parent: &FieldPath, schema: &Document, parent_required: bool) {
        let required = schema.get_array("required").map_or(&[][..], Vec::as_slice);
        let properties = schema.get_document("properties").into_iter().flatten();
        let members = properties.filter_map(|(key, member)| {
            let is_required = required.iter().any(|name| name.as_str() == Some(key));
            Some((Segment::Key(key.clone()), member.as_document()?, is_required))
        });
        let items = schema.get_document("items").ok().filter(|_| parent.depth() > 0);
        for (segment, member, required) in members.chain(items.map(|items| (Segment::Element, items, false))) {
            let (path, kinds) = (parent.join(segment), kinds(member));
            self.facts.descriptions.extend(description(member).map(|text| (path.clone(), text)));
            if kinds.is_empty() {
                continue;
            }
            let required = required && parent_required && !kinds.contains(&Kind::Null);
            if required {
                self.facts.required.push(path.clone());
            }
            self.declared.push((path.clone(), kinds));
            self.declare(&path, member, required);
        }
    }
}

fn description(schema: &Document) -> Option<String> {
    schema.get_str("description").ok().map(str::trim).filter(|text| !text.is_empty()).map(str::to_owned)
}

/// Old servers store an option as it was given: `true`, `1` or `1.0`.
fn is_set(options: &Document, name: &str) -> bool {
    !matches!(
        options.get(name),
        None | Some(Bson::Null | Bson::Boolean(false) | Bson::Int32(0) | Bson::Int64(0) | Bson::Double(0.0))
    )
}

/// Text, geospatial and wildcard keys say nothing of filters on a column.
fn is_plain((key, kind): &(&String, &Bson)) -> bool {
    kind.as_str().is_none_or(|kind| kind == "hashed") && *key != "_ftsx" && !key.ends_with("$**")
}

/// Whether an index has every document, in the order of its first key.
fn can_range(spec: &Document) -> bool {
    let is_ordered = |keys: &Document| keys.values().next().is_some_and(|kind| kind.as_str().is_none());
    spec.get_document("key").is_ok_and(|keys| keys.iter().all(|key| is_plain(&key)) && is_ordered(keys))
        && !spec.contains_key("partialFilterExpression")
}

fn index(spec: &Document) -> Option<Index> {
    let all = spec.get_document("key").ok()?;
    let keys: Vec<FieldPath> = all.iter().filter(is_plain).map(|(key, _)| FieldPath::dotted(key)).collect();
    let ranged = can_range(spec) && !is_set(spec, "hidden");
    (!keys.iter().all(FieldPath::is_id)).then(|| Index { keys, unique: is_set(spec, "unique"), ranged })
}

fn kinds(schema: &Document) -> Vec<Kind> {
    let names = match schema.get("bsonType").or(schema.get("type")) {
        Some(Bson::Array(names)) => names.iter().filter_map(Bson::as_str).collect(),
        name => Vec::from_iter(name.and_then(Bson::as_str)),
    };
    let kind = |name| match name {
        "null" => Kind::Null,
        "bool" | "boolean" => Kind::Bool,
        "int" | "long" => Kind::Long,
        "double" | "number" => Kind::Double,
        "decimal" => Kind::Decimal,
        "string" => Kind::String,
        "objectId" => Kind::ObjectId,
        "binData" => Kind::Binary,
        "date" => Kind::Date,
        "object" => Kind::Object,
        "array" => Kind::Array,
        _ => Kind::Other,
    };
    let choices =
        schema.get_array("enum").ok().filter(|choices| choices.iter().all(|choice| choice.as_str().is_some()));
    if names.is_empty() && choices.is_some() { vec![Kind::String] } else { names.into_iter().map(kind).collect() }
}
