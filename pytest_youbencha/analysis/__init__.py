"""Turns results into statistics, a leaderboard and gate verdicts."""
