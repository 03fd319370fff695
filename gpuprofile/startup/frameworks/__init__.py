"""What happens when a program imports a GPU framework or a launcher."""
