"""What is checked before any worker starts or any folder is made."""
