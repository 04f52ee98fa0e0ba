//! The JSON Schema of what commands print. Every other test checks its JSON against it.

use serde_json::{Value, json};

use crate::support::cli::User;
use crate::support::schema::VALIDATOR;
use crate::support::{assert_generated, project};

#[test]
fn the_copy_in_the_docs_is_current() {
    let printed = User::stranger().run(&["schema"]).expect(0).text();
    assert_generated(&project("docs/reference/formats/schema.json"), &printed);
}

#[test]
fn a_name_gives_the_schema_of_that_output_alone() {
    let user = User::stranger();
    let accepts = |name: &str, value: &Value| {
        let printed = user.run(&["schema", name]).expect(0).stdout;
        let mut schemas = boon::Schemas::new();
        let mut compiler = boon::Compiler::new();
        let schema = serde_json::from_slice(&printed).unwrap();
        compiler.add_resource("urn:reprise:one", schema).unwrap();
        let index = compiler.compile("urn:reprise:one", &mut schemas).unwrap();
        schemas.validate(value, index).is_ok()
    };
    let mut listing = user.run(&["store", "--json"]).expect(0).json();
    assert!(accepts("store", &listing));
    assert!(!accepts("replay", &listing));
    listing["added_later"] = 1.into();
    assert!(accepts("store", &listing));
    user.run(&["schema", "nonesuch"]).expect(2).says("replay");
}

#[test]
fn the_tests_refuse_a_field_that_is_undeclared_missing_or_mistyped() {
    let pack = json!({
        "size": 1, "pages": 1, "verified": true, "signer": null,
        "from": { "at": 0, "seconds": 0.0 }, "to": { "at": 1, "seconds": 0.5 },
    });
    let outcome = json!({
        "trace": "t", "analyzer": "replay", "kind": "outcome", "severity": "info", "at": 0,
        "message": "clean", "verdict": "clean", "reason": null, "coverage": "full", "checks": "",
        "earlier_checks": [], "parts": ["t"],
    });
    let refuses = |valid: &Value, change: fn(&mut Value)| {
        VALIDATOR.validate(valid).unwrap();
        let mut changed = valid.clone();
        change(&mut changed);
        assert!(VALIDATOR.validate(&changed).is_err(), "{changed}");
    };
    refuses(&pack, |it| it["more"] = 1.into());
    refuses(&pack, |it| it["from"]["more"] = 1.into());
    refuses(&pack, |it| it["size"] = "1".into());
    refuses(&pack, |it| _ = it.as_object_mut().unwrap().remove("signer"));
    refuses(&outcome, |it| it["more"] = 1.into());
    refuses(&outcome, |it| it["parts"] = 1.into());
}

#[test]
fn a_finding_of_a_users_pass_needs_only_the_common_fields() {
    let mut finding = json!({
        "trace": "t", "analyzer": "faults", "kind": "limit", "severity": "info", "at": 0,
        "message": "3 in main", "count": 3,
    });
    VALIDATOR.validate(&finding).unwrap();
    finding["severity"] = "grave".into();
    assert!(VALIDATOR.validate(&finding).is_err());
}
