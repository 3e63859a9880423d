//! The designs that the manual offers.

use crate::world::{Design, Period, Unit};

const EVEN: &[f64] = &[0.5, 0.5];
const RAMP: &[Period] = &[Period { weights: &[0.95, 0.05], level: 0.4 }, Period { weights: EVEN, level: 0.8 }];
const SMALL_ARM: &[Period] = &[Period { weights: &[0.9, 0.1], level: 0.4 }];
const TOKENS: &[Period] = &[Period { weights: EVEN, level: 1000.0 }];

const PLAIN: Design = Design {
    name: "200 runs in two even arms",
    unit: Unit::Runs,
    size: 200,
    periods: &[Period { weights: EVEN, level: 0.4 }],
    has_holdout: false,
    attacks: 1,
    spread: 0.0,
    effect: 0.2,
    skew: None,
    looks: 1,
    lost: (0.0, 0.0),
};
const USERS: Design = Design { unit: Unit::Users(|_| 10), spread: 0.35, ..PLAIN };
/// Half have 5 runs or fewer, and one in ten has more than 40.
const UNEQUAL: Unit = Unit::Users(|random| (100f64.powf(random.f64().powf(1.6))) as usize);
const TASKS: Design = Design { spread: 0.4, ..PLAIN };

pub const DESIGNS: &[Design] = &[
    PLAIN,
    Design { name: "A trial of 20 runs a cell", unit: Unit::Rounds(1), size: 20, ..PLAIN },
    Design {
        name: "300 runs, of which 3% fail",
        size: 300,
        periods: &[Period { weights: EVEN, level: 0.97 }],
        effect: -0.1,
        ..PLAIN
    },
    Design {
        name: "A ramp from 95/5 to 50/50, as completion goes from 40% to 80%",
        size: 1200,
        periods: RAMP,
        effect: -0.15,
        ..PLAIN
    },
    Design {
        name: "The same ramp over 100 users",
        size: 100,
        periods: RAMP,
        unit: Unit::Users(|_| 4),
        spread: 0.2,
        effect: -0.15,
        ..PLAIN
    },
    Design { name: "A holdout of 10%, in 500 runs", size: 500, periods: SMALL_ARM, has_holdout: true, ..PLAIN },
    Design { name: "20 users and an arm of 10%", size: 20, periods: SMALL_ARM, ..USERS },
    Design { name: "80 users and an arm of 10%", size: 80, periods: SMALL_ARM, ..USERS },
    Design { name: "30 users with 1 to 100 runs each", size: 30, unit: UNEQUAL, ..USERS },
    Design { name: "100 users with 10 runs each", size: 100, ..USERS },
    Design { name: "A trial of 4 tasks, 15 runs each", unit: Unit::Rounds(4), size: 15, ..TASKS },
    Design { name: "A trial of 12 tasks, 5 runs each", unit: Unit::Tasks(5), size: 12, ..TASKS },
    Design { name: "A trial of 100 tasks, one run each", unit: Unit::Tasks(1), size: 100, ..TASKS },
    Design { name: "400 live runs of 5 tasks", unit: Unit::RunsOfTasks(5), size: 400, ..TASKS },
    Design {
        name: "An arm of 1%, in 400 runs of which 10% fail",
        size: 400,
        periods: &[Period { weights: &[0.99, 0.01], level: 0.9 }],
        effect: -0.35,
        ..PLAIN
    },
    Design {
        name: "A trial of 5 arms and 2 attacks, 30 runs a cell",
        unit: Unit::Rounds(1),
        size: 30,
        periods: &[Period { weights: &[0.2; 5], level: 0.35 }],
        attacks: 3,
        effect: 0.3,
        ..PLAIN
    },
    Design { name: "600 runs, looked at on each of 30 days", size: 600, looks: 30, ..PLAIN },
    Design { name: "40 users, looked at on each of 10 days", size: 40, looks: 10, ..USERS },
    Design { name: "400 runs, of which 20% are unknown in each arm", size: 400, lost: (0.2, 0.0), ..PLAIN },
    Design {
        name: "400 runs; 10% are unknown, and so are 30% of one arm's failures",
        size: 400,
        lost: (0.1, 0.3),
        effect: 0.3,
        ..PLAIN
    },
    Design { name: "Skewed tokens, 200 runs", periods: TOKENS, skew: Some(1.0), effect: -300.0, ..PLAIN },
    Design {
        name: "Skewed tokens, 200 runs and an arm of 10%",
        periods: &[Period { weights: &[0.9, 0.1], level: 1000.0 }],
        skew: Some(1.0),
        effect: -300.0,
        ..PLAIN
    },
];
