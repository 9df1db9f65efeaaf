"""A constant-velocity Kalman filter for a point in the image."""

from dataclasses import dataclass


@dataclass(slots=True)
class KalmanFilter:
    """Both axes have the same noise, so they share one 2x2 covariance. Units are pixels and seconds."""

    x: float
    y: float
    position_variance: float
    velocity_variance: float
    covariance: float = 0.0
    vx: float = 0.0
    vy: float = 0.0

    def predict(self, interval_s: float, *, process_noise_std: float) -> None:
        """Advance by `interval_s` seconds. `process_noise_std` is the velocity's drift in one second, in pixels/s."""
        process_variance = process_noise_std**2 * interval_s
        self.x += self.vx * interval_s
        self.y += self.vy * interval_s
        velocity_term = interval_s * (self.velocity_variance + process_variance / 3)
        self.position_variance += interval_s * (2 * self.covariance + velocity_term)
        self.covariance += interval_s * (self.velocity_variance + process_variance / 2)
        self.velocity_variance += process_variance

    def correct_velocity(self, vx: float, vy: float, *, measurement_std: float) -> None:
        """Apply the measured velocity `vx`, `vy` with the standard deviation `measurement_std`, all in pixels/s."""
        innovation_variance = self.velocity_variance + measurement_std**2
        position_gain = self.covariance / innovation_variance
        velocity_gain = self.velocity_variance / innovation_variance
        innovation_x = vx - self.vx
        innovation_y = vy - self.vy
        self.x += position_gain * innovation_x
        self.y += position_gain * innovation_y
        self.vx += velocity_gain * innovation_x
        self.vy += velocity_gain * innovation_y
        self.position_variance -= position_gain * self.covariance
        self.covariance *= 1 - velocity_gain
        self.velocity_variance *= 1 - velocity_gain

    def correct_position(self, x: float, y: float, *, measurement_std: float) -> None:
        """Apply the measured position `x`, `y` with the standard deviation `measurement_std`, all in pixels."""
        innovation_variance = self.position_variance + measurement_std**2
        position_gain = self.position_variance / innovation_variance
        velocity_gain = self.covariance / innovation_variance
        innovation_x = x - self.x
        innovation_y = y - self.y
        self.x += position_gain * innovation_x
        self.y += position_gain * innovation_y
        self.vx += velocity_gain * innovation_x
        self.vy += velocity_gain * innovation_y
        self.velocity_variance -= velocity_gain * self.covariance
        self.covariance *= 1 - position_gain
        self.position_variance *= 1 - position_gain
