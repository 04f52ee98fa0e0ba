use super::*;

/// A CPU that rounds the true result down to twelve bits.
fn table(function: Function) -> Estimate {
    let results: Vec<u32> = function
        .samples()
        .map(|bits| Estimate::default().of(function, bits) & !0x7ff)
        .collect();
    Estimate::from_results(function, &results).unwrap()
}

fn unusual() -> FloatRules {
    FloatRules {
        reciprocal: table(Function::Reciprocal),
        reciprocal_root: table(Function::ReciprocalRoot),
        mxcsr_mask: 0x2_ffff,
        saved_pointers: SavedPointers::SkippedUnlessPending,
        last_opcode: Tracked::Never,
        last_operand: Tracked::Always,
        keeps_selectors: true,
        pointer_widths: [PointerWidth::ALL[3], PointerWidth::ALL[2]],
        c1: C1Rule::IgnoresRounding,
        fxsave_first_touch: 496,
        fxsave_skips_gaps: true,
        fstenv_pads_with_ones: false,
        transcendentals: Transcendentals::Native(u64::MAX),
        in_use: InUse::WhenChanged,
    }
}

fn tampered(name: &str, change: impl Fn(&mut Setting)) -> Result<FloatRules, ProfileError> {
    let mut settings = unusual().settings();
    change(
        settings
            .iter_mut()
            .find(|setting| setting.name == name)
            .unwrap(),
    );
    FloatRules::from_settings(&settings)
}

#[test]
fn settings_round_trip() {
    for rules in [FloatRules::default(), unusual()] {
        assert_eq!(FloatRules::from_settings(&rules.settings()), Ok(rules));
    }
}

#[test]
fn every_setting_is_checked_and_those_of_machine_1_are_required() {
    for Setting { name, .. } in unusual().settings() {
        let without = tampered(&name, |s| s.name.clear());
        match name.as_str() {
            IN_USE => assert_eq!(without.unwrap().in_use, InUse::Unknown),
            _ => assert_eq!(without, Err(ProfileError::Missing(name.clone()))),
        }
        assert!(matches!(
            tampered(&name, |s| s.rule.push('?')),
            Err(ProfileError::UnknownRule { .. })
        ));
    }
}

#[test]
fn malformed_measurements_are_refused() {
    let bad = |name: &str| Err(ProfileError::BadData(name.into()));
    assert_eq!(tampered("rcpps", |s| s.data.truncate(100)), bad("rcpps"));
    assert_eq!(tampered("rcpps", |s| s.data.push(0)), bad("rcpps"));
    assert_eq!(tampered("rsqrtps", |s| s.data[0] = 0xff), bad("rsqrtps"));
    assert_eq!(tampered("rsqrtps", |s| s.data.fill(1)), bad("rsqrtps"));
    assert_eq!(
        tampered("mxcsr-mask", |s| s.rule = u32::MAX.to_string()),
        bad("mxcsr-mask")
    );
    assert_eq!(
        tampered("fxsave-first-touch", |s| s.rule = "512".into()),
        bad("fxsave-first-touch")
    );
}

#[test]
fn a_table_scales_to_every_exponent() {
    let rules = unusual();
    let reciprocal = |x: f32| f32::from_bits(rules.reciprocal(x.to_bits()));
    let root = |x: f32| f32::from_bits(rules.reciprocal_root(x.to_bits()));
    assert_eq!(
        [-8.0, 0.25, f32::MAX, -1e-40].map(reciprocal),
        [-0.125, 4.0, 0.0, f32::NEG_INFINITY]
    );
    assert_eq!(
        [16.0, 0.0625, f32::INFINITY, -1e-40].map(root),
        [0.25, 4.0, 0.0, f32::NEG_INFINITY]
    );
    assert_eq!(
        [reciprocal(3.0), root(0.5), root(-1.0)].map(f32::to_bits),
        [0x3eaa_a800, 0x3fb5_0000, 0xffc0_0000]
    );
    assert!(!rules.same_estimates(&FloatRules::default()));
}
