"""The files in which people have their past work: accounting logs, and tables of jobs or pods."""
