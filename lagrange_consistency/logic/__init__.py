"""Rules, and pure functions of logits that measure, penalise and repair their breaks."""
