"""Snapshot -> Plan. Pure: no I/O, clock, logging or unseeded randomness."""
