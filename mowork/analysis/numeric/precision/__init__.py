"""Models that give up precision on purpose: what they lose, and in which layers."""
