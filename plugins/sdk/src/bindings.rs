//! Generated from `wit/`. Each interface has a world of its own, so that a module can export any subset.

pub use shared::pacer::policy::types;

mod shared {
    wit_bindgen::generate!({
        path: "wit/0.1.0",
        inline: "package pacer:sdk; world shared { import pacer:policy/types@0.1.0; }",
        world: "pacer:sdk/shared",
        additional_derives: [PartialEq],
        generate_all,
        generate_unused_types: true,
    });
}

macro_rules! export_only {
    ($($name:ident $export:tt $world:tt $wit:tt,)*) => {$(
        pub mod $name {
            wit_bindgen::generate!({
                path: "wit/0.1.0",
                inline: $wit,
                world: $world,
                with: { "pacer:policy/types@0.1.0": crate::bindings::types },
                additional_derives: [PartialEq],
                generate_all,
                pub_export_macro: true,
                export_macro_name: $export,
            });
        }
    )*};
}

export_only! {
    exit "export_exit" "pacer:exit/only-exit"
        "package pacer:exit; world only-exit { export pacer:policy/exit@0.1.0; }",
    backoff "export_backoff" "pacer:backoff/only-backoff"
        "package pacer:backoff; world only-backoff { export pacer:policy/backoff@0.1.0; }",
    busy "export_busy" "pacer:busy/only-busy"
        "package pacer:busy; world only-busy { export pacer:policy/busy@0.1.0; }",
    drift "export_drift" "pacer:drift/only-drift"
        "package pacer:drift; world only-drift { export pacer:policy/drift@0.1.0; }",
    scale "export_scale" "pacer:scale/only-scale"
        "package pacer:scale; world only-scale { export pacer:policy/scale@0.1.0; }",
    health "export_health" "pacer:health/only-health"
        "package pacer:health; world only-health { export pacer:policy/health@0.1.0; }",
    placement "export_placement" "pacer:placement/only-placement"
        "package pacer:placement; world only-placement { export pacer:policy/placement@0.1.0; }",
}

pub mod settings {
    wit_bindgen::generate!({
        path: "wit/0.1.0",
        inline: "package pacer:settings; world only-settings { export pacer:policy/settings@0.1.0; }",
        world: "pacer:settings/only-settings",
        generate_all,
        pub_export_macro: true,
        export_macro_name: "export_settings",
    });
}
