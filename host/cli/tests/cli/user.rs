//! A user's empty folder, with `pacer` on PATH.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub struct User(tempfile::TempDir);

pub struct Ran {
    pub code: i32,
    pub stdout: String,
    /// Standard output, then standard error.
    pub all: String,
}

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

impl User {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With `probe.wasm`, which answers or misbehaves as its settings say.
    pub fn with_probe() -> Self {
        let user = Self::new();
        fs::copy(repository("plugins/dist/probe.wasm"), user.path("probe.wasm")).unwrap();
        user
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    pub fn command(&self, script: &str) -> Command {
        let bin = Path::new(env!("CARGO_BIN_EXE_pacer")).parent().unwrap();
        let mut command = Command::new("bash");
        command
            .args(["-ec", script])
            .current_dir(self.0.path())
            .env("PATH", format!("{}:{}", bin.display(), std::env::var("PATH").unwrap()))
            .env("DOCKER_CONFIG", self.path(".docker"))
            // Kept between runs, so that the SDK's dependencies are compiled once.
            .env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("policy-projects"))
            .stdin(Stdio::null());
        command
    }

    pub fn run(&self, script: &str) -> Ran {
        let output = self.command(script).output().unwrap();
        let stdout = String::from_utf8(output.stdout).unwrap();
        let all = stdout.clone() + &String::from_utf8_lossy(&output.stderr);
        Ran { code: output.status.code().unwrap(), stdout, all }
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}", self.all);
        self
    }

    /// The command could not do its work.
    #[track_caller]
    pub fn refuses(self, text: &str) -> Self {
        assert_ne!(self.code, 0, "{}", self.all);
        self.says(text)
    }

    /// However the words are spaced and broken into lines.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(words(&self.all).contains(&words(text)), "{text:?} is not in:\n{}", self.all);
        self
    }
}

pub fn manifest(name: &str, spec: &str) -> String {
    format!("apiVersion: policy.pacer.dev/v1alpha1\nkind: RunnerPolicy\nmetadata: {{name: {name}}}\nspec: {spec}\n")
}
