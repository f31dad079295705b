// Applies the chosen theme before the page is drawn. Without a choice, the system's applies.
document.documentElement.dataset.theme = localStorage.getItem("spanreel.theme") ?? "";
