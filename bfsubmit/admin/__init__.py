"""What an admin's commands do: register, check and rehearse a submitter, and be its master."""
