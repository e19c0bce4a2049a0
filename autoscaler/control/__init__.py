"""The loop, its ledger, and the ports through which it sees and acts."""
