//! x
// fastrand::Rng
