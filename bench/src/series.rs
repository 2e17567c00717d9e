//! One metric's samples, one for each run.

use serde::{Serialize, Serializer};

#[derive(Clone, Default)]
pub struct Series(Vec<f64>);

impl Series {
    pub fn push(&mut self, sample: f64) {
        self.0.push(sample);
    }

    pub fn median(&self) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        f64::midpoint(sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2])
    }

    pub fn min(&self) -> f64 {
        self.0.iter().copied().fold(f64::INFINITY, f64::min)
    }

    pub fn max(&self) -> f64 {
        self.0.iter().copied().fold(f64::NEG_INFINITY, f64::max)
    }

    pub fn times(&self, factor: f64) -> Self {
        Self(self.0.iter().map(|sample| sample * factor).collect())
    }

    /// Divides run by run: the sides of a run follow each other, so the machine's drift cancels.
    pub fn over(&self, divisor: &Self) -> Self {
        Self(self.0.iter().zip(&divisor.0).map(|(own, other)| own / other).collect())
    }

    pub fn minus(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(own, other)| own - other).collect())
    }
}

impl Serialize for Series {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::json!({ "median": self.median(), "samples": self.0 }).serialize(serializer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_is_the_middle_sample_or_midway_between_two() {
        assert_eq!(Series(vec![9.0, 1.0, 2.0]).median(), 2.0);
        assert_eq!(Series(vec![9.0, 1.0, 4.0, 2.0]).median(), 3.0);
    }

    #[test]
    fn ratios_pair_the_samples_of_the_same_run() {
        let ratios = Series(vec![10.0, 40.0, 30.0]).over(&Series(vec![5.0, 4.0, 10.0]));
        assert_eq!((ratios.min(), ratios.median(), ratios.max()), (2.0, 3.0, 10.0));
    }
}
