"""From what users hold to checked arrays. Every complaint about input is raised here."""
