"""What each stage of training optimises."""
