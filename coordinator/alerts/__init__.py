"""The life cycle of alerts: state, suppression and incidents."""
