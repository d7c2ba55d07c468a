"""The parts from which commands build their reports. Users' text stays text in HTML, Markdown and JUnit alike."""
