//! The cases of `weir drill --apis` in real time: with no proxy, behind a tuned HAProxy, and behind
//! Weir under a policy that has no numbers. Run it with `tests/benches/apis/with`. It takes 35 minutes.
#![allow(clippy::unwrap_used)]

mod callers;
mod database;
mod front;
mod pool;
mod tokens;

use std::process::{Command, ExitCode};

use clap::{Parser, ValueEnum};
use weir_drill::apis::{Case, Script};
use weir_drill::{Bound, Figure};
use weir_tests::programs::act_as_asked;

use self::front::Front;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum App {
    Fastapi,
    Grpc,
    Llama,
}

#[derive(Parser)]
struct Arguments {
    /// Narrow it to some apps
    apps: Vec<App>,
    /// Narrow it to some cases
    #[arg(long = "case", value_delimiter = ',')]
    cases: Vec<Case>,
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Cargo passes it
    #[arg(long, hide = true)]
    bench: bool,
}

fn python(file: &str) -> Command {
    let mut command = Command::new(std::env::var("WEIR_TEST_VENV").unwrap() + "/bin/python");
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/apis")).args(["-B", file]);
    command
}

impl App {
    fn cases(self) -> &'static [Case] {
        use Case::*;
        match self {
            Self::Fastapi => &[
                Priority,
                HighRunaway,
                Deadlines,
                StatedDeadlines,
                Stall,
                Tenant,
                GreedyTenants,
                Hang,
                HarmlessHang,
            ],
            Self::Grpc => &[Priority, StatedDeadlines, Stall],
            Self::Llama => &[Streams],
        }
    }

    /// With the figures behind each front.
    fn play(self, case: Case, seed: u64) -> (Script, [Vec<Figure>; 3]) {
        let script = match self {
            Self::Fastapi => pool::script(case, 0.1, seed),
            // Three of its clients and servers share the machine.
            Self::Grpc => pool::script(case, 0.2, seed),
            Self::Llama => tokens::script(seed),
        };
        let on_pool = |front| script.figures(&pool::play(&script, front, self == Self::Grpc));
        let on_model = |front| {
            let (played, cut) = tokens::play(&script, front);
            let cut = Figure { name: "streams cut", value: cut as f64, bound: Bound::AtMost(0.0) };
            [script.figures(&played), vec![cut]].concat()
        };
        // A model needs a core to itself, and the other apps mostly wait.
        let figures = match self {
            Self::Llama => Front::ALL.map(on_model),
            _ => std::thread::scope(|threads| {
                Front::ALL.map(|it| threads.spawn(move || on_pool(it))).map(|it| it.join().unwrap())
            }),
        };
        (script, figures)
    }
}

fn main() -> ExitCode {
    if let Some(code) = act_as_asked() {
        return code;
    }
    let Arguments { apps, cases, seed, .. } = Arguments::parse();
    println!("| App | Case | Figure | Bound | No proxy | HAProxy | Weir |\n|{}", "---|".repeat(7));
    let mut misses = 0;
    for app in App::value_variants().iter().filter(|it| apps.is_empty() || apps.contains(it)) {
        for case in app.cases().iter().filter(|it| cases.is_empty() || cases.contains(it)) {
            let (script, figures) = app.play(*case, seed);
            for (index, weir @ Figure { name, bound, .. }) in figures[2].iter().enumerate() {
                let cells = figures.iter().map(|it| format!(" {:.1} |", it[index].value));
                let (case, cells) = (case.name(), String::from_iter(cells));
                println!("| {app:?} | {case}: {} | {name} | {bound} |{cells}", script.summary);
                misses += u8::from(weir.shortfall() > 0.0);
            }
        }
    }
    ExitCode::from(misses)
}
