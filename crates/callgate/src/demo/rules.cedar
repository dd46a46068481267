permit (principal, action, resource);

@id("no-delete-in-production") @reason("Nothing is deleted in production.")
forbid (principal, action in Action::"delete", resource) when { context.environment == "production" };

@id("large-refund") @approval("finance") @reason("Finance agrees to refunds above 500.")
forbid (principal, action == Action::"office.refund", resource) when { context.args.amount > 500 };
