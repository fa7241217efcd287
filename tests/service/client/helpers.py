def contents(episode):
    return {group.label: sorted(image.name for image in group.support) for group in episode.info().classes}


def parts_in(requests):
    return [each for each in requests if each.method == "POST" and each.url.path.startswith("/uploads/")]
